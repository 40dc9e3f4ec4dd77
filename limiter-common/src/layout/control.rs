//! What userspace tells the running programs.

use bytemuck::Zeroable;

use super::{
    ban_filter::BanFilterState,
    word::{Shared, Word},
};

#[repr(C)]
#[derive(Zeroable)]
pub struct Control {
    /// Diagnostics are sent until this time, so they stop by themselves when their reader dies.
    pub verbose_until: Word,
    /// The clocks of a program that a test has loaded.
    pub scripted_now: Word,
    pub scripted_tick: Word,
    /// A [`Switch`].
    pub switch: Word,
    /// Counts changes to the bans, whoever makes them.
    pub ban_changes: Word,
    pub cluster: Membership,
    /// Until this time, the programs of formats 3 and 4 keep no new debt outside the table.
    pub migrating_until: Word,
    /// The deadlines that go with the flags of the [`Switch`].
    pub trial_ends: Word,
    pub offer_ends: Word,
    pub capture: CaptureFilter,
    /// For each direction, the serial number of the tc dispatcher that acts. Any other lets packets
    /// by, so one can take over from another with no gap and no second charge.
    pub dispatchers: [Word; 2],
    /// The index of the device in which incoming packets wait. Zero leaves that to a selector.
    pub incoming_queue: Word,
    /// One more than the packets that the device had counted just after the attach.
    pub received_at_attach: Word,
    pub bans: BanCounts,
    pub saving: Saving,
    pub ban_filter: BanFilterState,
    /// The kind of command that has begun and has not tidied up, or zero.
    pub unfinished: Word,
    /// How many unbans the trie holds, ended ones included.
    pub unbans: Word,
    /// Not zero once a cluster may have copies of the bans.
    pub has_shared_bans: Word,
    /// Not zero from an attach until the saved bans are in force.
    pub awaits_restore: Word,
    /// Not zero while the file of bans lacks a change.
    pub has_unsaved_bans: Word,
    /// Not zero if that file has bans that the date keeps out of force.
    pub has_dormant_bans: Word,
    /// Not zero once the driver has been seen to split a frame of an ordinary size.
    pub splits_frames: Word,
    /// Not zero only while the trie holds no ban that is in force.
    pub has_no_manual_ban: Word,
    /// Not zero while the trie may hold a narrow ban, which needs connections to be tracked.
    pub has_narrow_bans: Word,
    /// As `incoming_queue`.
    pub outgoing_queue: Word,
    /// An upgrade keeps this map, so a new field takes its room from here.
    reserved: [Word; 19],
}

// SAFETY: every field is made of words.
unsafe impl Shared for Control {}

impl Control {
    /// False while a command changes the trie or rebuilds the filter, and after one that was killed.
    #[inline(always)]
    pub fn has_whole_ban_filter(&self) -> bool {
        self.bans.writes_left.get() != 0 && self.ban_filter.commits.get() == self.bans.commits.get()
    }
}

/// What spares each command a walk through the trie of bans.
#[repr(C)]
#[derive(Zeroable)]
pub struct BanCounts {
    /// How many the trie holds, ended ones included: by hand, and automatic.
    pub stored: [Word; 2],
    /// Counts the changes to the trie.
    pub commits: Word,
    /// No ban in the trie ends before this.
    pub first_end: Word,
    /// How many more may be written before those that have ended are cleared out, which is due
    /// at one. Zero during a change, and after one that was killed.
    pub writes_left: Word,
}

/// How far the state directory has kept up.
#[repr(C)]
#[derive(Zeroable)]
pub struct Saving {
    /// Identifies the file of bans as it was last written.
    pub bans_stamp: Word,
    /// In milliseconds, as it seemed when that file was last rewritten.
    pub date_of_boot: Word,
    /// How many bytes may be added to it before it is rewritten.
    pub appends_left: Word,
    /// A bit for each part whose last attempt at saving failed.
    pub failures: Word,
}

/// Which frames a capture wants. All zero asks for every drop.
#[repr(C)]
#[derive(Zeroable)]
pub struct CaptureFilter {
    /// Those that pass, in place of those that are dropped.
    pub wants_passed: Word,
    /// A rule's rows of counters, one in each of the low two bytes. No rule has row zero.
    pub rows: Word,
    /// One more than the family of the prefix that sources must be in.
    pub family: Word,
    pub address: [Word; 2],
    pub mask: [Word; 2],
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

/// Which policy is in force. Low 32 bits: its generation, a number that rises with each change.
/// Above them: three flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch(pub u64);

impl Switch {
    /// The next generation takes over at [`Control::trial_ends`].
    pub const ON_TRIAL: u64 = 1 << 32;
    /// A command may change the policy until [`Control::offer_ends`].
    pub const OFFERED: u64 = 1 << 33;
    /// Which of a program's two sets of plans is in force. A change of numbers alone writes the
    /// other one, and turns this over.
    pub const SECOND_PLANS: u64 = 1 << 34;

    #[inline(always)]
    pub fn plans(self) -> u32 {
        self.has(Self::SECOND_PLANS).into()
    }

    #[inline(always)]
    pub fn generation(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }
}

/// Generations whose programs can be loaded at once.
pub const GENERATIONS: u32 = 4;

/// Holds the XDP program in force too, except during a change or a trial. The root program then
/// need not read the switch.
pub const STEADY_PLACE: u32 = GENERATIONS;

/// Where a policy's first XDP program finds the others, in an array of their own.
pub const GENERAL_ROUTE: u32 = 0;
pub const SECOND_HALF: u32 = 1;

/// Where a generation's XDP program stands in the array of them.
#[inline(always)]
pub fn xdp_place(generation: u32) -> u32 {
    generation % GENERATIONS
}

/// Where a generation's tc program for one direction stands in the array of them.
#[inline(always)]
pub fn tc_place(generation: u32, is_egress: bool) -> u32 {
    generation % GENERATIONS * 2 + u32::from(is_egress)
}
