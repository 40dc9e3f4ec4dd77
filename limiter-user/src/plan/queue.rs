//! The constants of a limit that delays.

use limiter_common::layout::queueing::{PACE_BITS, QueuePlan, Tier};

use super::{Layer, LayeredRule};
use crate::policy::Rate;

/// A minute for each packet. It keeps the data path's products from overflowing.
const SLOWEST: u64 = 60_000_000_000 << PACE_BITS;

pub fn plan(rule: &LayeredRule, Layer { limit, quota, .. }: &Layer) -> QueuePlan {
    let Some(max_delay) = limit.max_delay() else { return QueuePlan::default() };
    let is_managed = limit.manages_its_queue() && !rule.is_dry;
    QueuePlan {
        max_delay: max_delay.as_nanos() as u64,
        pace: pace_of(&quota.rate).saturating_mul(limit.cost()).min(SLOWEST),
        tier: if limit.shares_its_queue() {
            Tier::Shared
        } else if is_managed && limit.per.is_own() {
            Tier::Own
        } else {
            Tier::Outside
        },
        is_managed: is_managed.into(),
    }
}

/// Rounded up, so that it is never faster than the rate.
pub fn pace_of(rate: &Rate) -> u64 {
    let (amount, nanoseconds) = rate.as_fraction();
    (u128::from(nanoseconds) << PACE_BITS).div_ceil(amount.into()).try_into().unwrap_or(u64::MAX)
}
