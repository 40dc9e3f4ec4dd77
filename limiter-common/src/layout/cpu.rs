//! What each CPU keeps to itself. Part of the pinned format.

use bytemuck::Zeroable;

use crate::{
    layout::{
        counters::{REASONS, Tally},
        word::Word,
    },
    pipeline::drop_cache::Refusals,
};

/// Rows of counters: enough for an old and a new policy side by side.
pub const ROWS: usize = 256;

/// The row of frames that reach no rule.
pub const NO_RULE_ROW: u8 = 0;

#[repr(C)]
#[derive(Zeroable)]
pub struct Cpu {
    /// The last tick in which this CPU put a source on hold.
    pub cached_at_tick: Word,
    /// Slots claimed.
    pub newcomers: Word,
    /// Slots taken from a source whose bucket was not full.
    pub evicted_in_debt: Word,
    /// The tick in which `crowded_searches` were made.
    pub search_tick: Word,
    /// Searches of a whole group that found no free slot.
    pub crowded_searches: Word,
    /// No diagnostic is sent before this time.
    pub next_report: Word,
    /// Programs of format 1 scribble here.
    retired: [Word; 16],
    /// Drops that this CPU may still copy for a capture.
    pub samples_left: Word,
    /// Summed over delayed packets.
    pub delay_microseconds: Word,
    /// Packets from sources that had long been silent, and when the latest batch of them began.
    pub strangers: Word,
    pub strangers_since: Word,
    /// Zero once its lease has run out.
    pub shortcut_until: Word,
    /// Packets admitted without the table.
    pub bypassed: Word,
    reserved: [Word; 36],
    pub tallies: [[Tally; REASONS]; ROWS],
    pub refusals: Refusals,
}

/// What userspace tells a running program. Part of the pinned format.
#[repr(C)]
#[derive(Zeroable)]
pub struct Control {
    /// Diagnostics are sent until this time, so they stop by themselves when their reader dies.
    pub verbose_until: Word,
    /// The clocks of a program loaded with [`crate::plan::Settings::scripted_clock`].
    pub scripted_now: Word,
    pub scripted_tick: Word,
    /// The number of the policy in force, which picks the tc programs. It only rises.
    pub turn: Word,
    /// Counts changes to the bans, whoever makes them.
    pub ban_changes: Word,
    pub cluster: Membership,
    /// No shortcut is taken until this time, so that no debt is lost with its program.
    pub changing_until: Word,
    reserved: [Word; 53],
}

/// What `serve` says of its cluster. All zero outside one.
#[repr(C)]
#[derive(Zeroable)]
pub struct Membership {
    /// It keeps renewing this, so the data path stops counting for a `serve` that has died.
    pub until: Word,
    pub node: Word,
    pub synced_at: Word,
    pub peers: Word,
    pub differing_peers: Word,
}

impl Control {
    #[inline(always)]
    pub fn begin_turn(&self, turn: u64) {
        if self.turn.get() < turn {
            self.turn.set(turn);
        }
    }
}

/// Turns whose tc programs can be loaded at once.
pub const TURNS: u32 = 4;

/// Where a turn's program for one direction stands in the array of tc programs.
#[inline(always)]
pub fn hook_index(turn: u64, is_egress: bool) -> u32 {
    turn as u32 % TURNS * 2 + u32::from(is_egress)
}
