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
