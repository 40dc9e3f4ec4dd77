//! What a backlog means for the next packet. Times are in nanoseconds.

use crate::layout::queueing::PACE_BITS;

const MILLISECOND: u64 = 1_000_000;

pub const FULL_PACKET: u64 = 1500;

/// A backlog that stays long for longer than this is a standing queue.
const STANDING_AFTER: u64 = 100 * MILLISECOND;

/// With a bucket's own 10 ms, this keeps a link full while one Cubic flow backs off.
const TARGET: u64 = 5 * MILLISECOND;

/// From the target until every packet is dropped.
const RAMP: u64 = 15 * MILLISECOND;

/// The chance of a signal is out of this.
pub const CERTAIN: u64 = 1 << 30;

#[inline(always)]
pub fn time_of(amount: u64, pace: u64) -> u64 {
    (amount.wrapping_mul(pace) + (1 << (PACE_BITS - 1))) >> PACE_BITS
}

/// What a sender or a node that has paused may catch up on.
pub const CREDIT: u64 = 10 * MILLISECOND;

/// Whether a backlog, which is negative while there is credit, is near enough to be shared out.
#[inline(always)]
pub fn is_near(backlog: i64, pace: u64) -> bool {
    backlog > -((CREDIT * 3 / 4).max(time_of(FULL_PACKET * 3 / 2, pace)) as i64)
}

/// The debt beyond the longest delay that is kept for flows with no backlog.
#[inline(always)]
pub fn headroom(max_delay: u64) -> u64 {
    max_delay / 2
}

/// A burst that fills the longest delay has time to drain, even under half a load.
#[inline(always)]
pub fn grace(max_delay: u64) -> u64 {
    STANDING_AFTER.max(2 * max_delay)
}

/// When a flow's standing queue is signalled to its sender, by a mark or a drop.
pub struct Signalling {
    pub target: u64,
    ramp: u64,
}

impl Signalling {
    /// On a slow link, a flow needs room for a few packets however long they take.
    #[inline(always)]
    pub fn new(max_delay: u64, pace_of_sender: u64, pace_of_flow: u64) -> Self {
        let least = time_of(FULL_PACKET, (2 * pace_of_sender).max(pace_of_flow / 2));
        Self {
            target: TARGET.min(max_delay / 4).max(least),
            ramp: RAMP.min(max_delay / 2).max(2 * least) + 1,
        }
    }

    /// It rises with the cube of the excess, as one flow needs a signal in thousands of packets and
    /// many need one in ten.
    #[inline(always)]
    pub fn chance(&self, backlog: u64) -> u64 {
        let excess = backlog.saturating_sub(self.target).min(self.ramp);
        let part = (excess << 10).checked_div(self.ramp).unwrap_or(0);
        part * part * part
    }
}
