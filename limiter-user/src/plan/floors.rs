//! Sizes the floors by which a limit is shared fairly.

use std::time::Duration;

use limiter_common::{
    layout::{
        plan::Keyings,
        sharing::{FloorPlan, Guard},
    },
    sharing::{
        floor::STEP_SHIFT,
        usage::{BYTES_IN_A_UNIT, steady_level},
    },
};

use super::{BucketRecord, Environment, Layer, LayeredRule, Purpose};
use crate::policy::{Direction, FULL_PACKET, Per, Policy, Unit};

/// However hard known sources press, each class of the others can have one part in so many of the rate.
const GUARANTEED_PART: f64 = 32.0;

/// However much a source is used to, it goes first with at most four parts in so many.
const LARGEST_USUAL_PART: f64 = 64.0;

/// In packets a second.
const SLOW_PACKETS: f64 = 16.0;

/// Under a slower limit a class's usage is gone before its next token, so it would never have a floor.
const LEAST_RATE_WITH_GUARANTEE: f64 = 5.0;

/// Floors span a second of the rate, so that an empty bucket reaches them soon. A slow limit needs
/// more than that to tell one floor from another.
const LEAST_DEPTH_IN_PACKETS: u64 = 64;

/// In bytes a second. Floors that told smaller senders apart would be too close together to tell
/// apart two downloads, whose bursts are larger than a step.
const TRICKLE: f64 = 8000.0;

/// For the same reason, a limit in bytes spreads known sources' floors over more of the depth.
const KNOWN_EIGHTHS_IN_BYTES: u64 = 3;

pub fn guard(rule: &LayeredRule, Layer { limit, purpose, .. }: &Layer) -> Guard {
    match limit.per {
        Per::All if limit.is_fair() => Guard::Total,
        Per::Subnet | Per::Destination if limit.is_fair() => Guard::Subnet,
        Per::Source if limit.is_policer() && *purpose == Purpose::Limit && rule.knows_sources() => {
            Guard::Source
        }
        _ => Guard::None,
    }
}

/// `lag` is how far the coarse clock can be behind.
pub fn plan(Layer { limit, quota, .. }: &Layer, record: &BucketRecord, lag: Duration) -> FloorPlan {
    let rate = &quota.rate;
    let capacity = record.capacity;
    let (packet, unit) = match rate.unit {
        Unit::Tokens => (limit.cost(), limit.cost()),
        Unit::Bytes => (FULL_PACKET, BYTES_IN_A_UNIT),
    };
    let least = (LEAST_DEPTH_IN_PACKETS * packet).saturating_mul(record.scale);
    let depth = rate.scaled_over(record.scale, Duration::from_secs(1)).max(least).min(capacity);
    let units_per_second = rate.per_second() / unit as f64;
    let top_level = steady_level(units_per_second).max(1 << STEP_SHIFT);
    let (bottom_level, known_eighths) = match rate.unit {
        Unit::Tokens => (0, 1),
        Unit::Bytes => {
            (steady_level(TRICKLE / unit as f64).min(top_level / 2), KNOWN_EIGHTHS_IN_BYTES)
        }
    };
    let step = depth / 8 / ((top_level - bottom_level) >> STEP_SHIFT).max(1);
    let floors = FloorPlan {
        depth,
        top_level,
        bottom_level,
        usual_depth: depth / 16,
        most_usual: steady_level(units_per_second / LARGEST_USUAL_PART),
        known_depth: depth / 16 + depth / 8 * known_eighths,
        known_step: step * known_eighths,
        unknown_step: step * 2,
        guaranteed_level: match units_per_second >= LEAST_RATE_WITH_GUARANTEE {
            true => steady_level(units_per_second / GUARANTEED_PART),
            false => 0,
        },
        calm_from: i64::MIN,
        pause: rate.scaled_over(record.scale, Duration::from_millis(500)),
        is_slow: (units_per_second * (unit as f64) < SLOW_PACKETS * packet as f64).into(),
        is_deep: (rate.scaled_over(record.scale, lag) <= depth / 16).into(),
    };
    match limit.is_fair() {
        true => FloorPlan { calm_from: floors.nearly_full(capacity), ..floors },
        false => floors,
    }
}

/// How sources are hashed in the set of known ones. It depends on no rule, so that it outlasts them.
pub fn known_keyings(policy: &Policy, way: Direction, environment: &Environment) -> Keyings {
    Keyings::new(u16::from(!way.is_ingress()), policy.key_lengths(Per::Source), &environment.secret)
}
