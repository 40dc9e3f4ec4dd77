//! A customer's bucket. Its tokens are time, so every plan shares one clock, and a byte costs more
//! of it the slower the plan is.
//!
//! That cost is in the policy's lookup tables, so a new plan writes nothing to the bucket. Each
//! name keeps its account from one policy to the next.

use super::{
    backlog::headroom,
    bucket::{MAX_DEBT, Weighing, accrued},
};
use crate::layout::{
    customers::{AccountPlan, Subscription},
    meter::ActionKind,
    plan::BucketPlan,
    queueing::PACE_BITS,
};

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

/// In nanoseconds.
#[inline(always)]
pub fn time_of(ticks: u64) -> u64 {
    ticks >> TICK_BITS
}

impl BucketPlan {
    /// [`Self::weigh`] for a customer's account.
    #[inline(always)]
    pub fn weigh_account(
        &self,
        empty_at: u64,
        now: u64,
        size: u32,
        customer: &Subscription,
    ) -> Weighing {
        let issued = clock(now);
        let cost = cost(size, customer.pace);
        let capacity = self.account.capacity(customer);
        let is_loose = self.bucket.always_enough == 1;
        let needs = match customer.is_suspended() {
            true => i64::MAX / 2,
            false if is_loose => 1,
            false => cost.min(capacity) as i64,
        };
        Weighing { issued, balance: accrued(empty_at, issued, capacity), cost, needs }
    }

    /// The debt that its marked or delayed packets may run up.
    #[inline(always)]
    pub fn overdraft_of_account(&self, customer: &Subscription) -> u64 {
        match self.actions.red.kind {
            ActionKind::Delay => {
                (self.queue.max_delay
                    + headroom(self.queue.max_delay) * u64::from(self.queue.is_managed))
                    << TICK_BITS
            }
            _ => self.account.capacity(customer).min(MAX_DEBT / 2),
        }
    }
}

impl AccountPlan {
    #[inline(always)]
    pub fn capacity(&self, customer: &Subscription) -> u64 {
        let period = if self.depth == 0 { 0 } else { u64::from(customer.period) * SECOND };
        // Each packet's cost is rounded up, and a burst of exactly the capacity still has to fit.
        let rounding = self.least_bytes / SMALLEST_PACKET + 1;
        let least =
            (self.least_bytes * customer.pace.min(self.most_pace)) >> (PACE_BITS - TICK_BITS);
        (self.depth.max(period) << TICK_BITS).max(least + rounding)
    }
}

const SMALLEST_PACKET: u64 = 16;
const SECOND: u64 = 1_000_000_000;
