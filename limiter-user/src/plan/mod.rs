//! Compiles a policy into what the data path reads.

mod classifier;
mod layers;
mod ledger;
mod ranges;

use std::time::Duration;

pub use classifier::Fields;
pub use layers::{Layer, LayeredRule, Purpose, is_builtin, is_control, layered_rules};
pub use ledger::{Account, Ledger, RuleEntry};
use limiter_common::{
    bans::BanPlan,
    bucket::Bucket,
    key::{Family, HashSecret, Keying},
    plan::{BucketPlan, FULL, Keyings, OWNER_PLACES, Plans, RulePlan, Settings},
};
use serde::{Deserialize, Serialize};

use crate::policy::{Per, Policy, Rule, Side, Unit};

/// A hold lasts until the next tick, and a busy or virtual machine can miss five in a row.
const LONGEST_HOLD_IN_TICKS: u32 = 6;

/// What is fixed at attach. Part of the pinned format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub secret: HashSecret,
    pub groups: u32,
    pub has_ethernet: bool,
    pub tick: Duration,
}

/// The kinds of ban that a program looks for. Part of the pinned format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BanKinds {
    pub manual: bool,
    pub automatic: bool,
}

pub struct Plan {
    pub settings: Settings,
    pub plans: Box<Plans>,
    pub words: Vec<u64>,
}

impl Plan {
    pub fn new(policy: &Policy, ledger: &Ledger, site: &Site, bans: BanKinds) -> Self {
        let mut plans = bytemuck::zeroed_box::<Plans>();
        for (place, (rule, entry)) in layered_rules(policy).iter().zip(&ledger.rules).enumerate() {
            let buckets = bucket_plans(rule, entry, site);
            plans.rules[place] = rule_plan(rule, entry, &buckets);
            for bucket in buckets {
                plans.buckets[usize::from(bucket.owner) % OWNER_PLACES] = bucket;
            }
        }
        let takes_everything = |rule: &Rule| {
            rule.from.is_none() && !rule.looks_past_the_source() && !rule.limits.is_empty()
        };
        let blocks = bans != BanKinds::default() || policy.listings(Side::Deny).next().is_some();
        let mut settings = Settings {
            secret: site.secret,
            groups: site.groups,
            has_layers: plans.rules.iter().any(|rule| rule.buckets > 1).into(),
            has_ethernet: site.has_ethernet.into(),
            dry_run: policy.dry_run.into(),
            is_plain: (!blocks && policy.rules.first().is_some_and(takes_everything)).into(),
            has_flow_rules: policy.rules.iter().any(Rule::looks_past_the_source).into(),
            has_manual_bans: bans.manual.into(),
            has_automatic_bans: bans.automatic.into(),
            ..Settings::default()
        };
        let words = Fields::new(policy).lay_out(&mut settings);
        Self { settings, plans, words }
    }

    /// Takes on the clocks of a ledger that has been started.
    pub fn set_clocks(&mut self, ledger: &Ledger) {
        for account in ledger.accounts() {
            self.plans.buckets[usize::from(account.owner) % OWNER_PLACES].clock = account.clock;
        }
    }
}

fn rule_plan(rule: &LayeredRule, entry: &RuleEntry, buckets: &[BucketPlan]) -> RulePlan {
    RulePlan {
        keyings: buckets.first().map(|bucket| bucket.keyings).unwrap_or_default(),
        owners: std::array::from_fn(|index| buckets.get(index).map_or(0, |bucket| bucket.owner)),
        buckets: buckets.len() as u8,
        row: entry.row,
        pass_reason: rule.pass_reason as u8,
        dry_run: rule.dry_run.into(),
        ban: rule.ban.map_or_else(BanPlan::default, |ban| BanPlan {
            after: ban.after,
            within: ban.within.nanoseconds(),
            duration: ban.duration.nanoseconds(),
        }),
        ..RulePlan::default()
    }
}

pub fn bucket_plans(rule: &LayeredRule, entry: &RuleEntry, site: &Site) -> Vec<BucketPlan> {
    let mut plans: Vec<_> = rule
        .layers
        .iter()
        .zip(&entry.accounts)
        .map(|(layer, account)| bucket_plan(layer, account, site))
        .collect();
    let shallow: Vec<_> =
        plans.iter().filter(|plan| plan.hold_up_to < 0).map(|plan| plan.owner).collect();
    for (plan, layer) in plans.iter_mut().zip(&rule.layers) {
        // A hold would let a shallow bucket overflow, and would hide the strikes that lead to a ban.
        if shallow.iter().any(|owner| *owner != plan.owner)
            || (rule.ban.is_some() && layer.limit.per == Per::Source)
        {
            plan.hold_up_to = i64::MIN;
        }
    }
    plans
}

fn bucket_plan(layer: &Layer, account: &Account, site: &Site) -> BucketPlan {
    let (limit, capacity) = (&layer.limit, account.capacity);
    let (amount, nanoseconds) = limit.rate.as_fraction();
    let longest_hold = (site.tick * LONGEST_HOLD_IN_TICKS).as_nanos();
    let issued_during_hold = (u128::from(amount) * u128::from(account.scale) * longest_hold)
        .div_ceil(nanoseconds.into());
    let (cost, full) = (
        limit.cost() * account.scale,
        Bucket { capacity, always_enough: capacity, ..Bucket::default() },
    );
    let [ipv4, ipv6] = layer.prefix_lengths;
    let families = [(Family::Ipv4, ipv4), (Family::Ipv6, ipv6), (Family::Mac, 48)];
    // Sixteen significant bits of the capacity are enough to rank buckets for eviction.
    let fullness_shift = capacity.ilog2().saturating_sub(15);
    BucketPlan {
        owner: account.owner,
        drop_reason: layer.drop_reason as u8,
        is_single: (limit.per == Per::All).into(),
        fullness_shift,
        fullness_factor: FULL as u64 / (capacity >> fullness_shift),
        hold_up_to: capacity as i64 - issued_during_hold as i64,
        bucket: match (layer.purpose, limit.rate.unit) {
            (Purpose::Limit, Unit::Tokens) => Bucket { cost_per_packet: cost, ..full },
            (Purpose::Limit, Unit::Bytes) => Bucket { cost_per_byte: cost, ..full },
            (Purpose::CountOnly, _) => full,
            (Purpose::Block, _) => Bucket { capacity: 0, cost_per_packet: cost, ..full },
        },
        clock: account.clock,
        keyings: Keyings(
            families
                .map(|(family, prefix)| Keying::new(account.owner, family, prefix, &site.secret)),
        ),
    }
}
