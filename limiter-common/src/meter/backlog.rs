//! What a backlog means for the next packet: whether it is too long, and who may pass it.
//!
//! Times are in nanoseconds. `full` is the time that a full packet takes at the backlog's pace.

use crate::layout::queueing::{PACE_BITS, QueuePlan};

const MILLISECOND: u64 = 1_000_000;

/// A backlog that stays long for longer than this is a standing queue.
const STANDING_AFTER: u64 = 100 * MILLISECOND;

/// With a bucket's own 10 ms, this keeps a link full while one Cubic flow backs off.
const TARGET: u64 = 5 * MILLISECOND;

/// From the target until every packet is dropped.
const RAMP: u64 = 15 * MILLISECOND;

/// The chance of a signal is out of this.
pub const CERTAIN: u64 = 1 << 30;

/// Light flows get at most one part in so many of a pace.
const LIGHT_PART: u64 = 4;

/// Calls and games stay below IPv6's least MTU, and a download fills its packets.
pub const LARGEST_LIGHT_PACKET: u32 = 1279;

#[inline(always)]
pub fn time_of(amount: u64, pace: u64) -> u64 {
    amount.wrapping_mul(pace) >> PACE_BITS
}

impl QueuePlan {
    /// A burst that fills the longest delay has time to drain, even under half a load.
    #[inline(always)]
    pub fn grace(&self) -> u64 {
        STANDING_AFTER.max(2 * self.max_delay)
    }

    #[inline(always)]
    pub fn target(&self, full: u64) -> u64 {
        TARGET.min(self.max_delay / 4).max(2 * full)
    }

    /// The chance that a packet behind a standing queue is marked or dropped. It rises with the
    /// cube of the excess, as one flow needs a signal in thousands of packets and many need one in ten.
    #[inline(always)]
    pub fn chance_of_signal(&self, backlog: u64, full: u64) -> u64 {
        let ramp = RAMP.min(self.max_delay / 2).max(4 * full) + 1;
        let excess = backlog.saturating_sub(self.target(full)).min(ramp);
        let part = (excess << 10).checked_div(ramp).unwrap_or(0);
        part * part * part
    }
}

/// What a packet takes of the allowance for light flows.
#[inline(always)]
pub fn light_cost(size: u32, pace: u64) -> u64 {
    LIGHT_PART * time_of(size.into(), pace)
}

/// Whether a packet may go ahead. `owed` is what its backlog's light packets and its own flow have
/// lately taken. It has to leave as much as it takes, so the smallest flows are the last to lose out.
#[inline(always)]
pub fn is_light(owed: u64, cost: u64, full: u64) -> bool {
    owed + 2 * cost <= light_allowance(full)
}

/// Three full packets, or 2 ms of the rate.
#[inline(always)]
pub fn light_allowance(full: u64) -> u64 {
    LIGHT_PART * (3 * full).max(2 * MILLISECOND)
}
