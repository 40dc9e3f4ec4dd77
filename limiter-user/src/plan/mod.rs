//! Compiles a policy into what the data path reads.

mod ledger;
mod ranges;

use std::time::Duration;

pub use ledger::Ledger;
use ledger::{Account, control_rule};
use limiter_common::{
    bucket::Bucket,
    counters::Reason,
    key::{Family, HashSecret, Keying},
    plan::{BucketPlan, FULL, Keyings, OWNER_PLACES, Plans, RulePlan, Settings},
};
use serde::{Deserialize, Serialize};

use crate::policy::{Limit, Policy, Unit};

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

pub struct Plan {
    pub settings: Settings,
    pub plans: Box<Plans>,
    pub words: Vec<u64>,
}

impl Plan {
    pub fn new(policy: &Policy, ledger: &Ledger, site: &Site) -> Self {
        let mut words = Vec::new();
        let sources = [Family::Ipv4, Family::Ipv6].map(|family| {
            ranges::lay_out(&ranges::allow_list(&policy.allow, family), family, &mut words)
        });
        let mut plans = bytemuck::zeroed_box::<Plans>();
        for (place, (rule, entry)) in
            [control_rule()].iter().chain(&policy.rules).zip(&ledger.rules).enumerate()
        {
            let (pass_reason, drop_reason, prefixes) = match place == 0 {
                true => (Reason::Control, Reason::ControlLimit, [32, 128]),
                false => (
                    Reason::WithinLimit,
                    Reason::SourceLimit,
                    [policy.ipv4_prefix, policy.ipv6_prefix],
                ),
            };
            let mut plan = RulePlan {
                keyings: keyings(entry.accounts[0].owner, prefixes, site),
                buckets: entry.accounts.len() as u8,
                row: entry.row,
                pass_reason: pass_reason as u8,
                dry_run: policy.dry_run.into(),
                ..RulePlan::default()
            };
            for (index, (limit, account)) in rule.limits.iter().zip(&entry.accounts).enumerate() {
                plan.owners[index] = account.owner;
                plans.buckets[usize::from(account.owner) % OWNER_PLACES] = BucketPlan {
                    drop_reason: drop_reason as u8,
                    keyings: keyings(account.owner, prefixes, site),
                    ..bucket_plan(limit, account, site)
                };
            }
            plans.rules[place] = plan;
        }
        let settings = Settings {
            secret: site.secret,
            sources,
            groups: site.groups,
            has_layers: plans.rules.iter().any(|rule| rule.buckets > 1).into(),
            has_ethernet: site.has_ethernet.into(),
            has_source_ranges: (!policy.allow.is_empty()).into(),
            dry_run: policy.dry_run.into(),
            ..Settings::default()
        };
        Self { settings, plans, words }
    }

    /// Takes on the clocks of a ledger that has been started.
    pub fn set_clocks(&mut self, ledger: &Ledger) {
        for account in ledger.accounts() {
            self.plans.buckets[usize::from(account.owner) % OWNER_PLACES].clock = account.clock;
        }
    }
}

fn keyings(owner: u16, [ipv4, ipv6]: [u8; 2], site: &Site) -> Keyings {
    let families = [(Family::Ipv4, ipv4), (Family::Ipv6, ipv6), (Family::Mac, 48)];
    Keyings(families.map(|(family, prefix)| Keying::new(owner, family, prefix, &site.secret)))
}

fn bucket_plan(limit: &Limit, account: &Account, site: &Site) -> BucketPlan {
    let (capacity, cost) = (account.capacity, limit.cost() * account.scale);
    let (amount, nanoseconds) = limit.rate.as_fraction();
    let longest_hold = (site.tick * LONGEST_HOLD_IN_TICKS).as_nanos();
    let issued_during_hold = (u128::from(amount) * u128::from(account.scale) * longest_hold)
        .div_ceil(nanoseconds.into());
    // Sixteen significant bits of the capacity are enough to rank buckets for eviction.
    let fullness_shift = capacity.ilog2().saturating_sub(15);
    BucketPlan {
        owner: account.owner,
        fullness_shift,
        fullness_factor: FULL as u64 / (capacity >> fullness_shift),
        hold_up_to: capacity as i64 - issued_during_hold as i64,
        bucket: match limit.rate.unit {
            Unit::Tokens => Bucket { capacity, cost_per_packet: cost, cost_per_byte: 0 },
            Unit::Bytes => Bucket { capacity, cost_per_packet: 0, cost_per_byte: cost },
        },
        clock: account.clock,
        ..BucketPlan::default()
    }
}
