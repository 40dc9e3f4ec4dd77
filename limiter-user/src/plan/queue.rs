//! The constants of a limit that delays.

use std::time::Duration;

use limiter_common::{
    layout::queueing::{PACE_BITS, QueuePlan},
    meter::backlog::time_of,
};

use super::{Layer, LayeredRule};
use crate::policy::{FULL_PACKET, Rate, Unit};

/// Shares are adjusted this often, unless one packet takes longer.
const PERIOD: Duration = Duration::from_millis(8);

/// A share is never less than one full packet in this time.
const LONGEST_TURN: Duration = Duration::from_secs(10);

pub fn plan(rule: &LayeredRule, Layer { limit, quota, .. }: &Layer) -> QueuePlan {
    let Some(max_delay) = limit.max_delay() else { return QueuePlan::default() };
    let full_packet = if quota.rate.unit == Unit::Bytes { FULL_PACKET } else { 1 };
    let slowest_pace = ((LONGEST_TURN.as_nanos() as u64) << PACE_BITS) / full_packet;
    let pace = pace_of(&quota.rate).saturating_mul(limit.cost()).min(slowest_pace);
    let period = (PERIOD.as_nanos() as u64).max(time_of(full_packet, pace));
    let depth = quota.capacity as f64 / quota.rate.per_second() * 1e9;
    QueuePlan {
        max_delay: max_delay.as_nanos() as u64,
        pace,
        slowest_pace,
        full_packet,
        period,
        slack: ((depth * 0.75) as u64).min(period * 5 / 4),
        is_fair: limit.shares_its_queue().into(),
        is_managed: (limit.manages_its_queue() && !rule.is_dry).into(),
    }
}

/// Rounded up, so that it is never faster than the rate.
pub fn pace_of(rate: &Rate) -> u64 {
    let (amount, nanoseconds) = rate.as_fraction();
    (u128::from(nanoseconds) << PACE_BITS).div_ceil(amount.into()).try_into().unwrap_or(u64::MAX)
}
