//! The plan of each rule, and its place in a program.

use bytemuck::Zeroable;
use limiter_common::layout::{
    bans::BanScope,
    counters::Reason,
    cpu::BATCHES,
    plan::{
        BANNED_RULE, BanPlan, BucketPlan, CONTROL_RULE, DENIED_RULE, FIRST_RULE, HOT_BUCKETS,
        KeyedBy, Part, Plans, RulePlan, UNMATCHED_RULE, UNREADABLE_RULE, UPKEEP_RULE,
    },
    sharing::Guard,
    slot::LIMIT_PLACES,
};

use super::{
    Environment, Hook, LayeredRule, Purpose, Registry, RuleKind, RuleRecord, bucket_plans,
    layered_rules, scope_of_rule,
};
use crate::policy::{BanCovers, Direction, Per, Policy, Unit};

/// The rules of one direction, and the buckets of both, as they share a table.
pub fn plans(
    policy: &Policy,
    registry: &Registry,
    environment: &Environment,
    hook: Hook,
) -> Box<Plans> {
    let mut plans = bytemuck::zeroed_box::<Plans>();
    let places = rule_places(registry, hook.direction());
    for ((rule, entry), place) in layered_rules(policy).iter().zip(&registry.rules).zip(places) {
        let mut buckets = bucket_plans(rule, entry, environment);
        if !matches!(hook, Hook::Xdp | Hook::TcInPlaceOfXdp) {
            buckets.iter_mut().for_each(|bucket| bucket.cache_up_to = i64::MIN);
        }
        if let Some(place) = place {
            plans.rules[place as usize] =
                RulePlan { place: place as u8, ..rule_plan(rule, entry, &buckets, hook) };
        }
        for mut bucket in buckets {
            let place = &mut plans.buckets[usize::from(bucket.limit_id) % LIMIT_PLACES];
            if place.limit_id == bucket.limit_id {
                // A limit at the top has one plan, which has to suit every rule.
                bucket.cache_up_to = bucket.cache_up_to.min(place.cache_up_to);
                bucket.guard = if bucket.guard == Guard::None { place.guard } else { bucket.guard };
            }
            *place = bucket;
        }
    }
    if plans.rule(UNMATCHED_RULE).buckets == 0 {
        let row = plans.rule(CONTROL_RULE).row;
        plans.rules[UNMATCHED_RULE as usize] = RulePlan {
            row,
            pass_reason: Reason::Unlimited,
            learns: hook.direction().is_ingress(),
            ..RulePlan::zeroed()
        };
    }
    place_batches(&mut plans);
    plans.copy_for_the_hot_route();
    plans
}

/// Two totals in one place would throw each other's batches away, so any that are left over get none.
fn place_batches(plans: &mut Plans) {
    let fast_totals = plans.buckets.iter_mut().filter(|bucket| bucket.batch != 0);
    for (place, total) in fast_totals.enumerate() {
        match place {
            ..BATCHES => total.batch_place = place as u8,
            _ => total.batch = 0,
        }
    }
}

/// Where each rule's plan stands in the program for one direction, if it is of that direction.
pub fn rule_places(registry: &Registry, way: Direction) -> impl Iterator<Item = Option<u32>> {
    let mut named = FIRST_RULE..;
    registry.rules.iter().map(move |RuleRecord { id, .. }| match id.kind {
        _ if id.direction != way => None,
        RuleKind::Control => Some(CONTROL_RULE),
        RuleKind::Denied => Some(DENIED_RULE),
        RuleKind::Banned => Some(BANNED_RULE),
        RuleKind::Upkeep => Some(UPKEEP_RULE),
        RuleKind::Unreadable => Some(UNREADABLE_RULE),
        RuleKind::Unmatched => Some(UNMATCHED_RULE),
        RuleKind::Named(_) => named.next(),
    })
}

fn rule_plan(
    rule: &LayeredRule,
    entry: &RuleRecord,
    buckets: &[BucketPlan],
    hook: Hook,
) -> RulePlan {
    let is_hot = (1..=HOT_BUCKETS).contains(&buckets.len())
        && rule.layers.iter().all(|layer| layer.limit.is_policer());
    let is_keyed_by_source = buckets.iter().all(|bucket| bucket.keyed_by == KeyedBy::Source);
    let scope = rule.id.name().map_or(BanScope::EVERYTHING, scope_of_rule);
    RulePlan {
        scope,
        keyings: buckets.first().map(|bucket| bucket.keyings).unwrap_or_default(),
        limit_ids: std::array::from_fn(|index| {
            buckets.get(index).map_or(0, |bucket| bucket.limit_id)
        }),
        buckets: buckets.len() as u8,
        part: match hook {
            Hook::Xdp if rule.queues() => Part::Check,
            _ if hook.is_in_tc() && rule.queues() => Part::Queue,
            _ => Part::Whole,
        },
        row: entry.row,
        pass_reason: rule.pass_reason,
        dry_run: rule.dry_run,
        ban: ban_plan(rule, scope).unwrap_or_default(),
        knows_sources: rule.knows_sources(),
        spares_upkeep: rule.spares_upkeep,
        learns: rule.learns(),
        is_hot,
        calm_buckets: if is_hot && is_keyed_by_source { buckets.len() as u8 } else { 0 },
        ttl_mask: if rule.knows_sources() { u8::MAX } else { 0 },
        ..RulePlan::zeroed()
    }
}

fn ban_plan(rule: &LayeredRule, scope: BanScope) -> Option<BanPlan> {
    /// In seconds. Keeps the data path's products from overflowing.
    const LONGEST: f64 = 10.0;
    let ban = rule.ban?;
    let time = |unit| {
        let limits = rule.layers.iter().filter(|layer| layer.purpose == Purpose::Limit);
        let own = limits.map(|layer| &layer.limit).filter(|limit| limit.per == Per::Source);
        let seconds = own.filter(|limit| limit.rate.unit == unit).map(|limit| {
            let amount = if unit == Unit::Bytes { 1024 } else { limit.cost() };
            amount as f64 / limit.rate.per_second()
        });
        (seconds.fold(0.0, f64::max).min(LONGEST) * 1e9) as u64
    };
    Some(BanPlan {
        after: ban.after,
        within: ban.within.nanoseconds(),
        duration: ban.duration.nanoseconds(),
        packet_time: time(Unit::Tokens),
        kibibyte_time: time(Unit::Bytes),
        scope: if ban.covers == BanCovers::All { BanScope::ALL_RULES } else { scope },
        is_for_strays: rule.is_for_strays.into(),
    })
}
