//! How full the buckets of one address are.

use std::{net::IpAddr, time::Duration};

use limiter_common::{
    layout::{
        key::KeyHash,
        plan::{BucketPlan, KeyedBy},
    },
    meter::colour,
    table::{Table, logs::Logs},
};

use crate::{
    plan::{Purpose, RuleId, View, bucket_plans, layered_rules},
    policy::{Meter, Per, Prefix, Quota},
};

pub struct BucketStatus {
    pub quota: Quota,
    pub per: Per,
    pub is_fair: bool,
    pub is_outer: bool,
    /// The addresses that share the bucket.
    pub shared_by: Option<Prefix>,
    /// In tokens or bytes.
    pub balance: f64,
    /// Until a packet fits.
    pub wait: Duration,
    /// Until the balance next stops or starts rising, if it is not at rest.
    pub bends_in: Option<Duration>,
}

impl BucketStatus {
    pub fn fullness(&self) -> f64 {
        self.balance / self.quota.capacity as f64
    }
}

impl View<'_> {
    /// The buckets that a packet of `size` bytes from `address` meets under one rule.
    pub fn buckets(
        &self,
        rule: &RuleId,
        address: IpAddr,
        size: u32,
        now: u64,
    ) -> Vec<BucketStatus> {
        let layered = layered_rules(self.policy).into_iter().find(|layered| layered.id == *rule);
        let Some((layered, entry)) = layered.zip(self.registry.rule(rule)) else {
            return Vec::new();
        };
        let source = Prefix::from(address).translated();
        let plans = bucket_plans(&layered, entry, self.environment);
        let mut statuses = Vec::new();
        let mut committed = 0;
        for ((layer, record), plan) in layered.layers.into_iter().zip(&entry.buckets).zip(plans) {
            let (empty_at, hash) = self.stored(&plan, source);
            let (_, length) =
                plan.keyings.of(source.family(), source.first().into()).shape().split();
            let issued = plan.clock.read(now);
            let balance = plan.bucket.balance(empty_at.unwrap_or(plan.bucket.full(issued)), issued);
            let tokens = |units: i64| units as f64 / record.scale as f64;
            let time_to_accrue = |units: i64| {
                let seconds = tokens(units.max(0)) / layer.quota.rate.per_second();
                Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
            };
            let spare =
                colour::spare(plan.role, std::mem::replace(&mut committed, balance), balance);
            let mut status = BucketStatus {
                quota: layer.quota.clone(),
                per: layer.limit.per,
                is_fair: layer.limit.is_fair(),
                is_outer: layer.purpose == Purpose::Outer,
                shared_by: Prefix::new(source.address(), length).filter(|_| !plan.is_total),
                balance: tokens(balance),
                wait: time_to_accrue(plan.bucket.needs(plan.bucket.cost(size)) - spare),
                bends_in: Some(time_to_accrue(plan.bucket.capacity as i64 - balance))
                    .filter(|time| !time.is_zero()),
            };
            if matches!(layer.limit.meter, Meter::SlidingWindow { .. }) {
                let expiries = self.expiries(&plan, hash, now);
                status.balance = (plan.window.count - expiries.len() as u64) as f64;
                status.bends_in = expiries.last().copied();
                if status.balance == 0.0 {
                    status.wait = status.wait.max(status.bends_in.unwrap_or_default());
                }
            }
            // An address does not say which flow or destination is meant.
            let is_named = matches!(layer.keyed_by, KeyedBy::Source | KeyedBy::Customer);
            if layer.purpose != Purpose::CountOnly && is_named {
                statuses.push(status);
            }
        }
        statuses
    }

    /// What the bucket stores, unless the source has no slot, and the hash that names its log.
    fn stored(&self, plan: &BucketPlan, source: Prefix) -> (Option<u64>, KeyHash) {
        let table = Table(&self.table);
        let keying = plan.keyings.of(source.family(), source.first().into());
        let key = keying.key(source.first().into(), &self.environment.secret);
        let (handle, hash) = match plan.is_total {
            true => (table.total(plan.limit_id), KeyHash(plan.total_hash)),
            false => (table.read(&key), key.hash),
        };
        (handle.map(|handle| handle.ticket.empty_at()), hash)
    }

    /// How long each accepted packet has left in the window, latest first.
    fn expiries(&self, plan: &BucketPlan, hash: KeyHash, now: u64) -> Vec<Duration> {
        let is_own = |index| self.logs.log(index).is_some_and(|log| log.hash.get() == hash.0);
        let Some(seen) = self.logs.best_for(hash, 0, now).filter(|seen| is_own(seen.index)) else {
            return Vec::new();
        };
        (1..=seen.state.filled().min(plan.window.count as u32))
            .filter_map(|age| self.logs.accepted_at(seen, age))
            .map(|time| Duration::from_nanos((time + plan.window.nanoseconds).saturating_sub(now)))
            .take_while(|left| !left.is_zero())
            .collect()
    }
}
