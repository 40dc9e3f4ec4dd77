//! What limits that delay remember of their backlogs. Times are on the monotonic clock.

use bytemuck::{Pod, Zeroable};

use super::{
    slot::LIMIT_PLACES,
    word::{Shared, Word},
};

/// A *pace* is the time that a byte takes, or a packet under a rate in packets. It is in
/// nanoseconds, with this many bits after the point.
pub const PACE_BITS: u32 = 16;

/// All zero in a limit that does not delay. Times are in nanoseconds.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct QueuePlan {
    pub max_delay: u64,
}
