//! What each CPU keeps to itself.

use bytemuck::Zeroable;

use super::{
    counters::{REASONS, Tally},
    key::KeyHash,
    word::{Shared, Word},
};

/// Rows of counters: enough for an old and a new policy side by side.
pub const ROWS: usize = 256;

/// The row of frames that reach no rule.
pub const NO_RULE_ROW: u8 = 0;

/// The totals that a CPU can have a batch of at once.
pub const BATCHES: usize = 8;

/// The most entries of a drop cache.
pub const MOST_CACHED_DROPS: u32 = 8192;

/// Its drop cache follows it in memory. That has a power of two of entries.
#[repr(C)]
#[derive(Zeroable)]
pub struct Cpu {
    /// The last tick in which this CPU put a refusal in its drop cache.
    pub cached_at_tick: Word,
    /// Slots claimed.
    pub newcomers: Word,
    /// Debts that were forgotten for lack of room.
    pub forgotten_early: Word,
    /// The tick in which `crowded_searches` were made.
    pub search_tick: Word,
    /// Searches of a whole group that found no free slot.
    pub crowded_searches: Word,
    /// No diagnostic is sent before this time.
    pub next_report: Word,
    /// Which cache lines its recent packets have needed.
    pub forecast: Word,
    /// The packets counted since the last sample.
    pub unsampled: Word,
    /// High 32 bits: how many of them go unsampled. Low 32: the tick of the last sample.
    pub sample_due: Word,
    pub sampled_at: Word,
    /// The mean number of packets for each sample.
    pub sample_interval: Word,
    unused: [Word; 11],
    /// Frames that this CPU may still copy for a capture.
    pub samples_left: Word,
    /// Summed over delayed packets.
    pub delay_microseconds: Word,
    also_unused: [Word; 3],
    /// Packets that passed though their source could get no slot to count them in.
    pub bypassed: Word,
    /// By limit id, modulo their number.
    pub batches: [Batch; BATCHES],
    reserved: [Word; 36 - 3 * BATCHES],
    pub tallies: [[Tally; REASONS]; ROWS],
}

// SAFETY: every field is made of words.
unsafe impl Shared for Cpu {}

/// Tokens that this CPU has taken from a total, by their readings on the limit's clock.
#[repr(C)]
#[derive(Zeroable)]
pub struct Batch {
    pub limit_id: Word,
    pub next: Word,
    pub end: Word,
}

/// A source that this CPU has refused lately.
#[repr(C)]
#[derive(Zeroable)]
pub struct CachedDrop {
    pub hash: Word,
    /// High 32 bits: the tick of the last refusal. Then its size (24), two flags, and its reason (6).
    pub refusal: Word,
    /// Drops that the source's slot lacks. High 40 bits: their bytes. Low 24: their number.
    pub drops: Word,
    /// Low 32 bits: the index of that slot. High 32: the tag of the flow that is refused, or zero
    /// for all of them.
    slot: Word,
}

// SAFETY: every field is a word.
unsafe impl Shared for CachedDrop {}

/// Drops that belong to a slot and have not reached it yet.
pub struct Pending {
    pub slot: u32,
    pub hash: KeyHash,
    pub packets: u64,
    pub bytes: u64,
    pub is_collateral: bool,
}

impl CachedDrop {
    const PACKET_BITS: u32 = 24;
    pub const COLLATERAL: u32 = 1 << 7;
    /// Its drops count among those that known sources lose to a shared limit.
    pub const LOSS_OF_KNOWN: u32 = 1 << 6;

    #[inline(always)]
    pub fn tick(&self) -> u32 {
        (self.refusal.own() >> 32) as u32
    }

    #[inline(always)]
    pub fn flow_tag(&self) -> u32 {
        (self.slot.own() >> 32) as u32
    }

    #[inline(always)]
    pub fn set_slot(&self, slot: u32, flow_tag: u32) {
        self.slot.set(u64::from(flow_tag) << 32 | u64::from(slot));
    }

    /// For a source that has moved to another table. It does nothing if the entry has changed hands.
    pub fn follow(&self, from: u32, to: u32) {
        let tag = u64::from(self.flow_tag()) << 32;
        self.slot.replace(tag | u64::from(from), tag | u64::from(to));
    }

    #[inline(always)]
    pub fn pending(&self) -> Pending {
        let drops = self.drops.get();
        Pending {
            slot: self.slot.get() as u32,
            hash: KeyHash(self.hash.get()),
            packets: drops & ((1 << Self::PACKET_BITS) - 1),
            bytes: drops >> Self::PACKET_BITS,
            is_collateral: self.refusal.get() as u32 & Self::COLLATERAL != 0,
        }
    }

    #[inline(always)]
    pub fn add_pending(&self, packets: u32, size: u32) {
        self.drops.bump(u64::from(size) << Self::PACKET_BITS | u64::from(packets));
    }
}
