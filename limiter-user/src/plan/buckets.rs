//! The plan of each bucket of a rule.

use std::time::Duration;

use limiter_common::{
    layout::{
        counters::Reason,
        key::{Address, Family},
        meter::{self, ActionKind, Actions, Bucket, Colour, Line, Role, Window},
        plan::{BucketPlan, Keyings},
    },
    meter::{backlog::headroom, bucket::MAX_DEBT, rank::FULL},
};

use super::{
    BucketRecord, Environment, Layer, LayeredRule, Purpose, RuleRecord, customers, floors, queue,
    sync,
};
use crate::policy::{Action, Meter, Per, Rate, Scope, Unit};

/// A refusal stays in the drop cache until the next tick, and a busy or virtual machine can miss five in a row.
const MOST_TICKS_CACHED: u32 = 6;

const BATCHES_IN_A_BUCKET: u64 = 1 << 16;

/// In packets of this size.
const LEAST_BATCH: u64 = 8;
const SMALL_PACKET: u32 = 64;

pub fn bucket_plans(
    rule: &LayeredRule,
    entry: &RuleRecord,
    environment: &Environment,
) -> Vec<BucketPlan> {
    let layers = rule.layers.iter().zip(&entry.buckets);
    let mut plans: Vec<_> =
        layers.map(|(layer, record)| bucket_plan(rule, layer, record, environment)).collect();
    let shallow: Vec<_> =
        plans.iter().filter(|plan| plan.cache_up_to < 0).map(|plan| plan.limit_id).collect();
    for (plan, layer) in plans.iter_mut().zip(&rule.layers) {
        // While the drop cache refuses a source, a shallow bucket would overflow, and the strikes
        // that lead to a ban would go uncounted.
        if shallow.iter().any(|limit_id| *limit_id != plan.limit_id)
            || (rule.ban.is_some() && layer.limit.per == Per::Source)
            || layer.limit.per == Per::Customer
        {
            plan.cache_up_to = i64::MIN;
        }
    }
    plans
}

fn bucket_plan(
    rule: &LayeredRule,
    layer: &Layer,
    record: &BucketRecord,
    environment: &Environment,
) -> BucketPlan {
    let limit = &layer.limit;
    let rate = &layer.quota.rate;
    let capacity = record.capacity;
    let longest_cached = environment.tick * MOST_TICKS_CACHED;
    let keyings = Keyings::new(record.limit_id, layer.prefix_lengths, &environment.secret);
    let nobody = Address::default();
    // Sixteen significant bits of the capacity are enough to rank buckets for eviction.
    let fullness_shift = capacity.ilog2().saturating_sub(15);
    let [green, yellow, red] = limit.actions();
    let queue = queue::plan(rule, layer);
    let overdraft = match limit.max_delay() {
        Some(most) if queue.leaves_the_wait_to_flows() => {
            rate.scaled_over(record.scale, most + Duration::from_nanos(headroom(queue.max_delay)))
        }
        Some(most) => rate.scaled_over(record.scale, most),
        None if red == Action::Ecn => capacity,
        None => 0,
    };
    BucketPlan {
        limit_id: record.limit_id,
        drop_reason: layer.drop_reason,
        is_total: limit.per == Per::All,
        batch_place: 0,
        is_dry: rule.is_dry,
        fullness_shift: fullness_shift as u16,
        fullness_factor: FULL as u64 / (capacity >> fullness_shift),
        cache_up_to: capacity as i64 - rate.scaled_over(record.scale, longest_cached) as i64,
        batch: if rule.is_dry { 0 } else { batch(layer, record) },
        bucket: bucket(layer, record),
        clock: record.clock,
        keyings,
        role: match (&limit.meter, layer.purpose) {
            (Meter::Srtcm { .. }, Purpose::Outer) => Role::SingleRateOuter,
            (Meter::Trtcm { .. }, Purpose::Outer) => Role::TwoRateOuter,
            (Meter::Srtcm { .. } | Meter::Trtcm { .. }, _) => Role::Committed,
            (Meter::TokenBucket { .. } | Meter::SlidingWindow { .. }, _) => Role::Alone,
        },
        actions: Actions {
            green: action(green, Colour::Green),
            yellow: action(yellow, Colour::Yellow),
            red: action(red, Colour::Red),
        },
        overdraft: overdraft.min(MAX_DEBT / 2),
        time_to_accrue: time_to_accrue(rate, record.scale),
        window: match limit.meter {
            Meter::SlidingWindow { count, length } => Window {
                count,
                nanoseconds: length.as_nanos() as u64,
                cache_beyond: longest_cached.as_nanos() as u64,
                is_dry: rule.is_dry.into(),
            },
            _ => Window::default(),
        },
        total_hash: keyings.of(Family::Ipv4, nobody).key(nobody, &environment.secret).hash.0,
        busy_mask: busy_mask(layer),
        floors: floors::plan(layer, record, longest_cached),
        queue,
        account: customers::account_plan(limit),
        guard: floors::guard(rule, layer),
        keyed_by: layer.keyed_by,
    }
}

/// What the CPUs hold in batches has to be small beside the capacity, and a batch has to be worth taking.
fn batch(layer: &Layer, record: &BucketRecord) -> u64 {
    let small_packet = bucket(layer, record).cost(SMALL_PACKET);
    let second = layer.quota.rate.scaled_over(record.scale, Duration::from_secs(1));
    let batch = record.capacity.min(second) / BATCHES_IN_A_BUCKET;
    if layer.limit.per == Per::All && batch >= LEAST_BATCH * small_packet { batch } else { 0 }
}

/// A source is reported as busy well before it has spent its burst, or a sync period's worth of its rate.
fn busy_mask(Layer { limit, quota, .. }: &Layer) -> u64 {
    let between = (quota.capacity / 4).min(quota.rate.over(sync::PERIOD)) / limit.cost();
    if limit.scope() == Scope::Cluster { (1 << between.max(1).ilog2()) - 1 } else { u64::MAX }
}

fn time_to_accrue(rate: &Rate, scale: u64) -> Line {
    let (amount, nanoseconds) = rate.as_fraction();
    let units = u128::from(amount) * u128::from(scale);
    let excess_bits = u64::BITS.saturating_sub(units.leading_zeros());
    Line::issuing((nanoseconds >> excess_bits).into(), (units >> excess_bits) as u64)
}

fn bucket(Layer { limit, quota, purpose, .. }: &Layer, record: &BucketRecord) -> Bucket {
    let capacity = record.capacity;
    let cost = limit.cost() * record.scale;
    let always_enough = match limit.meter {
        Meter::Srtcm { .. } | Meter::Trtcm { .. } => u64::MAX,
        _ if limit.is_loose() => 1,
        _ => capacity,
    };
    let free = Bucket { capacity, always_enough, ..Bucket::default() };
    match (purpose, quota.rate.unit) {
        (Purpose::CountOnly, _) => free,
        (Purpose::Block, _) => Bucket { capacity: 0, cost_per_packet: cost, ..free },
        (_, Unit::Tokens) => Bucket { cost_per_packet: cost, ..free },
        (_, Unit::Bytes) => Bucket { cost_per_byte: cost, ..free },
    }
}

fn action(action: Action, colour: Colour) -> meter::Action {
    let (passed, marked) = match colour {
        Colour::Green => (Reason::WithinLimit, Reason::GreenDscp),
        Colour::Yellow => (Reason::YellowPassed, Reason::YellowDscp),
        Colour::Red => (Reason::ExcessPassed, Reason::ExcessDscp),
    };
    let (kind, dscp, reason) = match action {
        Action::Pass => (ActionKind::Pass, 0, passed),
        Action::Drop => (ActionKind::Drop, 0, passed),
        Action::Dscp(dscp) => (ActionKind::Dscp, dscp, marked),
        Action::Ecn => (ActionKind::Ecn, 0, Reason::Ecn),
        Action::Delay => (ActionKind::Delay, 0, Reason::Delayed),
    };
    meter::Action { kind, dscp, reason, padding: 0 }
}
