//! The memory of fair sharing: who is known, who has sent lately, and which limits are overrun.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::{
    cpu::ROWS,
    key::KeyHash,
    slot::LIMIT_PLACES,
    word::{Shared, Word},
};

/// Sources hash to this many lines. Of a million known sources, well under 1% find theirs full.
pub const LINES: u32 = 3 << 17;

/// The known sources that there is comfortably room for.
pub const KNOWN_SOURCES: u32 = 1_000_000;

/// How busy a source has lately been, from 0 for one that has sent nothing.
pub const CLASSES: usize = 8;

/// Signatures in each class.
pub const SIGNATURES: usize = 1024;

pub const SAMPLES: usize = 64;

/// A shared limit counts as overrun for this long after a plain bucket would last have refused.
pub const OVERRUN_NANOSECONDS: u64 = 10_000_000_000;

#[inline(always)]
pub fn line_of(hash: KeyHash) -> u32 {
    hash.group(LINES)
}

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
    /// The lowest part of the depth, which only known sources reach.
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
    /// One if the bucket is so deep that a clock which is some ticks behind loses no tokens.
    pub is_deep: u64,
}

/// The 16 bytes that a forged packet touches.
#[repr(C)]
#[derive(Zeroable)]
pub struct SourceFilter {
    /// Two bits for each known source of the same line. Most others never have to read that line.
    pub known: Word,
    /// The last three sources that were not known, with their counts.
    pub recent: Word,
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
    /// When any rule's total was last overrun.
    pub last_overrun_at: Word,
}

/// What one CPU has seen of overruns.
#[repr(C)]
#[derive(Zeroable)]
pub struct FloodLog {
    /// By row of counters.
    pub rules: [FloodCounts; ROWS],
    /// How many samples were ever written. They go round.
    pub written: Word,
    padding: [Word; 7],
    pub samples: [[Word; 3]; SAMPLES],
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

/// A packet that a shared limit refused, from a source that was not known.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FloodSample {
    pub time: u64,
    pub size: u32,
    /// Zero where the packet has none, as are the next two.
    pub source_port: u16,
    pub port: u16,
    pub tcp_flags: u8,
    pub protocol: u8,
    pub ttl: u8,
    pub is_ipv6: u8,
    pub row: u8,
    /// How busy its source has lately been: 0 for a first packet, 1 and 2 for a second and third,
    /// up to 7 for about a hundred a second or more.
    pub class: u8,
    /// It has a known source's address, and comes from another distance.
    pub is_impostor: u8,
    pub padding: u8,
}

// SAFETY: every field of each of these is made of words.
unsafe impl Shared for SourceFilter {}
// SAFETY: as above.
unsafe impl Shared for KnownLine {}
// SAFETY: as above.
unsafe impl Shared for Sharing {}
// SAFETY: as above.
unsafe impl Shared for FloodLog {}
