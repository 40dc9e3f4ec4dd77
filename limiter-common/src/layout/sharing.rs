//! The memory of fair sharing: who is known, who has sent lately, and which limits are overrun.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::{
    cpu::ROWS,
    slot::LIMIT_PLACES,
    word::{Shared, Word},
};

/// Sources hash to at most this many lines, which have room for a million.
pub const MOST_LINES: u32 = 3 << 17;

/// How busy a source has lately been, from 0 for one that has sent nothing.
pub const CLASSES: usize = 8;

/// Signatures in each class.
pub const SIGNATURES: usize = 1024;

/// A shared limit counts as overrun for this long after a plain bucket would last have refused.
pub const OVERRUN_NANOSECONDS: u64 = 10_000_000_000;

/// What a bucket keeps back, and for whom.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, Zeroable)]
pub enum Guard {
    None = 0,
    /// Half of a source's own bucket, from packets that are forged in its name.
    Source,
    /// A part of a subnet's bucket, from sources that are not known.
    Subnet,
    /// More of the one bucket for all, the more a sender has lately been given.
    Total,
}

/// In the limit's units, except for the levels, which are those of a usage.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FloorPlan {
    /// The part of the capacity that floors are fractions of.
    pub depth: u64,
    /// The level of a sender that gets the whole rate.
    pub top_level: u64,
    /// Up to this level, a known source has no floor.
    pub bottom_level: u64,
    /// The lowest part of the depth, which only known sources reach that are near their usual rate.
    pub usual_depth: u64,
    /// No usual rate counts for more than this level.
    pub most_usual: u64,
    /// That part and the next, which only known sources reach.
    pub known_depth: u64,
    /// What a known source's floor rises by for each 256th of a doubling.
    pub known_step: u64,
    /// The same for the others.
    pub unknown_step: u64,
    /// Below this level, a class of unknown sources has less than its guaranteed part.
    pub guaranteed_level: u64,
    /// Nobody becomes known in a calm while the balance is below this.
    pub calm_from: i64,
    /// What accrues in a silence after which a source is always looked up.
    pub pause: u64,
    /// One if the bucket refills too slowly to show such a silence.
    pub is_slow: u64,
    /// One if the bucket is so deep that a clock which is some ticks behind loses no tokens.
    pub is_deep: u64,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct KnownLine(pub [Word; 8]);

/// The shared limits of one rule. Times are on the monotonic clock, and zero for never.
#[repr(C)]
#[derive(Zeroable)]
pub struct Overruns {
    pub total: Overrun,
    pub subnet: Overrun,
    /// The usage of each class of unknown sources. They have a line of their own, as they are
    /// written often.
    pub classes: [Word; CLASSES],
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Overrun {
    /// The last refusal, and the limit that made it.
    pub last_at: Word,
    pub limit_id: Word,
    pub began_at: Word,
    /// Since when there has been no second without a refusal.
    pub steady_since: Word,
}

impl Overrun {
    #[inline(always)]
    pub fn is_on(&self, now: u64) -> bool {
        is_overrun(&self.last_at, now)
    }
}

#[inline(always)]
pub fn is_overrun(last_refusal: &Word, now: u64) -> bool {
    let last = last_refusal.get();
    last != 0 && now < last + OVERRUN_NANOSECONDS
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Sharing {
    /// By row of counters.
    pub rules: [Overruns; ROWS],
    /// Usages. The classes are kept apart, or a flood that varied its headers would cover them all.
    pub signatures: [[Word; SIGNATURES]; CLASSES],
    /// The usage of unknown sources, by the hash of their subnet or their destination.
    pub subnets: [Word; SIGNATURES],
    /// The tokens that floors have kept in a total's bucket since it was last full, by its limit's place.
    pub held_back: [Word; LIMIT_PLACES],
    /// The same, by the hash of a subnet or a destination.
    pub held_back_in_subnets: [Word; SIGNATURES],
    /// As [`Overrun::last_at`], so that a flood in one subnet or at one guest costs the others nothing.
    pub last_refusal_in_subnets: [Word; SIGNATURES],
    unused: Word,
}

/// What one CPU has seen of overruns.
#[repr(C)]
#[derive(Zeroable)]
pub struct FloodLog {
    /// By row of counters.
    pub rules: [FloodCounts; ROWS],
    /// An upgrade keeps this map, and so its size.
    unused: [Word; 200],
}

/// Packets that met a rule while one of its shared limits was overrun. Those that their own limit
/// refused are not counted.
#[repr(C)]
#[derive(Zeroable)]
pub struct FloodCounts {
    pub known_passed: Word,
    pub known_refused: Word,
    pub others_passed: Word,
    /// Only those that the drop cache did not refuse.
    pub others_refused: Word,
}

// SAFETY: every field of each of these is made of words.
unsafe impl Shared for KnownLine {}
// SAFETY: as above.
unsafe impl Shared for Sharing {}
// SAFETY: as above.
unsafe impl Shared for FloodLog {}
