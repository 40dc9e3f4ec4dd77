//! What the policy in force does with one address, and why.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use limiter_common::{
    plan::{BucketPlan, OWNER_PLACES},
    table::{self, WAYS},
};

use super::BanReport;
use crate::{
    kernel::State,
    plan::{Purpose, bucket_plans, layered_rules},
    policy::{Limit, Listing, Prefix, Rule, Side, Unit},
};

/// Under a limit in bytes, the wait is given for a packet of this size.
pub const FULL_PACKET: u32 = 1500;

pub enum Explanation<'a> {
    Listed(Listing<'a>),
    Banned(BanReport),
    /// Every rule that its packets can reach, in order.
    Rules(Vec<RuleStanding<'a>>),
}

pub struct RuleStanding<'a> {
    pub rule: &'a Rule,
    pub buckets: Vec<BucketStanding>,
}

pub struct BucketStanding {
    pub limit: Limit,
    /// The addresses that share the bucket.
    pub shared_by: Option<Prefix>,
    /// In tokens or bytes.
    pub balance: f64,
    /// Until a packet fits.
    pub wait: Duration,
}

impl RuleStanding<'_> {
    /// The share of its emptiest bucket that is left.
    pub fn fullness(&self) -> f64 {
        self.buckets
            .iter()
            .map(|bucket| bucket.balance / bucket.limit.capacity() as f64)
            .fold(1.0, f64::min)
    }

    pub fn wait(&self) -> Duration {
        self.buckets.iter().map(|bucket| bucket.wait).max().unwrap_or_default()
    }
}

impl<'a> Explanation<'a> {
    pub fn of(state: &'a State, address: IpAddr, now: u64) -> Result<Self> {
        let (policy, source) = (state.policy(), Prefix::from(address));
        if let Some(listing) =
            [Side::Allow, Side::Deny].into_iter().find_map(|side| policy.listing_of(side, source))
        {
            return Ok(Self::Listed(listing));
        }
        let bans =
            BanReport::all(state, now)?.into_iter().filter(|ban| ban.source.contains(source));
        if let Some(longest) = bans.max_by_key(|ban| ban.time_left().unwrap_or(Duration::MAX)) {
            return Ok(Self::Banned(longest));
        }
        let mut standings = Vec::new();
        for rule in policy.rules.iter().filter(|rule| rule.matches_source(source)) {
            standings.push(RuleStanding { rule, buckets: buckets(state, rule, address, now) });
            if !rule.looks_past_the_source() {
                break;
            }
        }
        Ok(Self::Rules(standings))
    }
}

fn buckets(state: &State, rule: &Rule, address: IpAddr, now: u64) -> Vec<BucketStanding> {
    let manifest = &state.manifest;
    let layered =
        layered_rules(&manifest.policy).into_iter().find(|layered| layered.name == rule.name);
    let Some((layered, entry)) = layered.zip(manifest.ledger.rule(&rule.name)) else {
        return Vec::new();
    };
    let plans = bucket_plans(&layered, entry, &manifest.site);
    let limits = layered
        .layers
        .into_iter()
        .zip(&entry.accounts)
        .zip(plans)
        .filter(|((layer, _), _)| layer.purpose == Purpose::Limit);
    let standings = limits.map(|((layer, account), plan)| {
        let issued = plan.clock.read(now);
        let balance = plan.bucket.balance(
            word(state, &plan, address.into()).unwrap_or(plan.bucket.full(issued)),
            issued,
        );
        let size = if layer.limit.rate.unit == Unit::Bytes { FULL_PACKET } else { 0 };
        let shortfall = (plan.bucket.needs(plan.bucket.cost(size)) - balance).max(0) as f64
            / account.scale as f64;
        BucketStanding {
            shared_by: Prefix::new(address, layer.prefix_lengths[usize::from(address.is_ipv6())])
                .filter(|_| plan.is_single == 0),
            balance: balance as f64 / account.scale as f64,
            wait: Duration::from_secs_f64(shortfall / layer.limit.rate.per_second()),
            limit: layer.limit,
        }
    });
    standings.collect()
}

/// `None` for a source that has no slot, whose bucket is full.
fn word(state: &State, plan: &BucketPlan, source: Prefix) -> Option<u64> {
    if plan.is_single != 0 {
        let place = usize::from(plan.owner) % OWNER_PLACES;
        return Some(state.table[place / WAYS].0[place % WAYS].word.get());
    }
    let site = &state.manifest.site;
    let key = plan.keyings.of(source.family() as u32).key(source.first().into(), &site.secret);
    let group = &state.table[table::home(key.hash, site.groups) as usize / WAYS];
    group.0.iter().find(|slot| slot.holds(&key)).map(|slot| slot.word.get())
}
