//! The constants of a limit that delays.

use std::time::Duration;

use limiter_common::layout::queueing::{PACE_BITS, QueuePlan};

use super::Layer;
use crate::policy::{Rate, Unit};

pub fn plan(Layer { limit, .. }: &Layer) -> QueuePlan {
    let Some(max_delay) = limit.max_delay() else { return QueuePlan::default() };
    QueuePlan { max_delay: max_delay.as_nanos() as u64 }
}

/// Rounded up, so that it is never faster than the rate.
pub fn pace_of(rate: &Rate) -> u64 {
    let (amount, nanoseconds) = rate.as_fraction();
    (u128::from(nanoseconds) << PACE_BITS).div_ceil(amount.into()).try_into().unwrap_or(u64::MAX)
}
