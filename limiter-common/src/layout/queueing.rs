//! What limits that delay remember of their backlogs. Times are on the monotonic clock.

use bytemuck::{Pod, Zeroable};

use super::{
    slot::LIMIT_PLACES,
    word::{Shared, Word},
};

/// Backlogs that keys hash to. They follow one for each limit's newcomers.
pub const HASHED_BACKLOGS: u32 = 1 << 18;
pub const BACKLOGS: u32 = LIMIT_PLACES as u32 + HASHED_BACKLOGS;

pub const FLOWS: u32 = 1 << 18;

/// A *pace* is the time that a byte takes, or a packet under a rate in packets. It is in
/// nanoseconds, with this many bits after the point.
pub const PACE_BITS: u32 = 16;

/// All zero in a limit that does not delay. Times are in nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct QueuePlan {
    pub max_delay: u64,
    /// That of the limit's own rate.
    pub pace: u64,
    /// The slowest that a share can get.
    pub slowest_pace: u64,
    /// The bytes of a full packet, or one under a rate in packets.
    pub full_packet: u64,
    /// The time between two adjustments of the shares.
    pub period: u64,
    /// With this much time's worth of tokens, the limit has room to spare.
    pub slack: u64,
    /// One if each sender waits for its own share.
    pub is_fair: u32,
    /// One if light flows go first, and a standing queue is kept short.
    pub is_managed: u32,
}

impl QueuePlan {
    /// A sender's pace. Where no share holds anyone, the total's own is the measure.
    #[inline(always)]
    pub fn effective_pace(&self, pace: u64) -> u64 {
        pace.max(self.pace * u64::from(self.is_fair))
    }
}

/// The packets that wait for one bucket, or for one sender's share of a total.
#[repr(C)]
#[derive(Zeroable)]
pub struct Backlog {
    /// The hash of whose it is.
    pub tag: Word,
    /// When its last packet will have been sent.
    pub ends_at: Word,
    /// When the light packets that went ahead of it will have been made up for.
    pub light_until: Word,
    /// Since when it has been over its target, or zero.
    pub long_since: Word,
}

/// The flows that hash to one place, as far as they have met a backlog.
#[repr(C)]
#[derive(Zeroable)]
pub struct QueuedFlow {
    /// The departure of the last packet.
    pub leaves_at: Word,
    /// When what it has sent would have been sent at the pace of a light flow.
    pub busy_until: Word,
}

/// How one total is shared.
#[repr(C)]
#[derive(Zeroable)]
pub struct Shares {
    /// That of the smallest share. Zero while the total has room for everyone.
    pub pace: Word,
    pub steered_at: Word,
    /// The total's own backlog at that time, which is negative if it had tokens.
    pub debt: Word,
    /// When a packet last had to wait for its sender's share.
    pub held_at: Word,
    reserved: [Word; 4],
}

// SAFETY: every field of each of these is a word.
unsafe impl Shared for Backlog {}
// SAFETY: as above.
unsafe impl Shared for QueuedFlow {}
// SAFETY: as above.
unsafe impl Shared for Shares {}
