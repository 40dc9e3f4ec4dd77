//! A customer's bucket. Its tokens are time, so every plan shares one clock, and a byte costs more
//! of it the slower the plan is.

use super::bucket::MAX_DEBT;
use crate::layout::{customers::AccountPlan, queueing::PACE_BITS};

/// The clock counts 256ths of a nanosecond. A lap takes over two years.
pub const TICK_BITS: u32 = 8;

/// It starts far from zero, so that a new account is full.
#[inline(always)]
pub fn clock(now: u64) -> u64 {
    (now << TICK_BITS).wrapping_add(1 << 62)
}

/// Rounded up, so that no plan is exceeded.
#[inline(always)]
pub fn cost(size: u32, pace: u64) -> u64 {
    const SHIFT: u32 = PACE_BITS - TICK_BITS;
    ((u64::from(size) * pace + (1 << SHIFT) - 1) >> SHIFT).min(MAX_DEBT / 2)
}

impl AccountPlan {
    #[inline(always)]
    pub fn capacity(&self, pace: u64) -> u64 {
        // Each packet's cost is rounded up, and a burst of exactly the capacity still has to fit.
        let rounding = self.least_bytes / SMALLEST_PACKET + 1;
        let least = (self.least_bytes * pace.min(self.most_pace)) >> (PACE_BITS - TICK_BITS);
        (self.depth << TICK_BITS).max(least + rounding)
    }
}

const SMALLEST_PACKET: u64 = 16;
