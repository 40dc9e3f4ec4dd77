//! Decides whether a policy can have the flood filter, and sizes it.

use std::time::Duration;

use limiter_common::{
    layout::{
        flood_filter::FilterPlan,
        plan::{FIRST_RULE, KeyedBy, Plans},
    },
    pipeline::flood_filter::{LONGEST_DEBT_NANOSECONDS, MOST_UNITS, STRANGER_NANOSECONDS},
};

use super::Registry;

/// The largest merged frame, which can leave a debt beyond the capacity.
const LARGEST_FRAME: u32 = 1 << 19;
const SMALL_FRAME: u32 = 64;

/// Covers what a cluster left owing, and a change of rate that is still to come.
const WARM_UP_MARGIN: Duration = Duration::from_millis(300);

/// The cells count in one limit's units, so only the first rule has them, if it is one plain bucket.
pub fn plan(plans: &Plans, registry: &Registry) -> Option<FilterPlan> {
    let rule = Some(&plans.rules[FIRST_RULE as usize]).filter(|rule| rule.is_simple)?;
    let limit =
        Some(plans.bucket(rule.limit_ids[0])).filter(|its| its.keyed_by == KeyedBy::Source)?;
    let deepest = limit.bucket.capacity + limit.bucket.cost(LARGEST_FRAME);
    let units_in = |nanoseconds| {
        registry
            .buckets()
            .find(|record| record.limit_id == limit.limit_id)
            .map_or(0, |record| record.next_line.read(nanoseconds))
    };
    let plan = FilterPlan {
        warm_up_nanoseconds: limit.time_to_accrue.read(deepest.min(MOST_UNITS))
            + WARM_UP_MARGIN.as_nanos() as u64,
        most_cost: units_in(LONGEST_DEBT_NANOSECONDS).min(limit.bucket.capacity),
        horizon: units_in(1_000_000_000),
        least_margin: limit.bucket.cost(SMALL_FRAME),
        absence: units_in(STRANGER_NANOSECONDS),
    };
    (deepest.max(plan.horizon) <= MOST_UNITS && plan.least_margin <= plan.most_cost).then_some(plan)
}
