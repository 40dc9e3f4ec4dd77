//! Lets a CPU take a fast total's tokens a batch at a time, so that few packets write its bucket.
//!
//! Think of tokens as numbered by the limit's clock. A bucket holds those from `empty_at` on, and
//! loses one when the clock is a whole capacity past its number. A batch is a run of those numbers,
//! and loses its tokens by the same rule. Each is used at most once, and only while the bucket would
//! still have held it. So no more passes than the bucket alone would let through.
//!
//! A batch is a 65,536th of the capacity, or of a second of the rate if that is less. Up to eight
//! totals get batches, if one would pay for eight small packets. The oldest tokens of a full bucket
//! would be lost at once, so a new batch skips as many as 256 batches hold.

use super::bucket::Weighing;
use crate::layout::{cpu::Batch, plan::BucketPlan};

/// The oldest tokens of a full bucket are about to be lost. So a batch starts after as many as
/// this number of batches hold.
const SKIPPED_BATCHES: u64 = 256;

impl Batch {
    /// The tokens of this limit that it holds when the clock reads `issued`.
    #[inline(always)]
    pub fn balance(&self, plan: &BucketPlan, issued: u64) -> u64 {
        let next = self.next.own();
        let is_good = self.limit_id.own() == plan.limit_id.into()
            && issued.wrapping_sub(next) <= plan.bucket.capacity;
        if is_good { self.end.own().wrapping_sub(next) } else { 0 }
    }

    #[inline(always)]
    pub fn pay(&self, cost: u64) {
        self.next.bump(cost);
    }

    /// Once the bucket stores `empty_at`, from [`Weighing::with_batch`].
    #[inline(always)]
    pub fn refill(&self, plan: &BucketPlan, empty_at: u64) {
        self.limit_id.set(plan.limit_id.into());
        self.next.set(empty_at.wrapping_sub(plan.batch));
        self.end.set(empty_at);
    }
}

impl Weighing {
    /// The charge for a new batch and for what the old one lacks of the packet's cost, if the bucket
    /// has that much.
    #[inline(always)]
    pub fn with_batch(self, plan: &BucketPlan, left: u64) -> Option<Self> {
        let balance =
            self.balance.min((plan.bucket.capacity - SKIPPED_BATCHES * plan.batch) as i64);
        let cost = self.cost - left + plan.batch;
        (balance >= cost as i64).then_some(Self { balance, cost, ..self })
    }
}
