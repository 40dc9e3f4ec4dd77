//! Sorts a capture's packets into the buckets of a policy's limits, and refuses none of them.

use std::io::Read;

use anyhow::{Result, bail};
use limiter_common::layout::key::LimitId;

use super::{
    Capture, Summary, Undecided, busiest::BusiestSecond, demand::Demand, undecided::UndecidedCounts,
};
use crate::{
    offline::Engine,
    plan::{LayeredRule, Purpose, Registry, layered_rules},
    policy::{Limit, Per, Policy},
    problem::Problem,
    stats::Traffic,
};

pub struct Survey {
    /// Those of each rule on incoming traffic, and then those over all rules.
    pub limits: Vec<Surveyed>,
    /// Of all that reached a limit.
    pub busiest_second: Traffic,
    pub undecided: Vec<Undecided>,
    pub capture: Summary,
}

pub struct Surveyed {
    /// Nothing, for a limit over all rules.
    pub rule: Option<String>,
    /// Its place among the limits of its rule, or among those over all rules.
    pub place: usize,
    pub limit: Limit,
    pub demand: Demand,
    id: LimitId,
}

pub fn survey(capture: Capture<impl Read>, policy: &Policy, max_buckets: u32) -> Result<Survey> {
    let engine = Engine::new(policy.clone(), max_buckets);
    let registry = engine.view().registry;
    let mut limits = limits_of(policy, registry);
    if limits.is_empty() {
        bail!(Problem::new(
            "the policy has no limit on incoming traffic to propose numbers for",
            "add a [[rule.limit]] with any rate in the unit that you want",
        ));
    }
    let by_rule: Vec<Vec<usize>> = (registry.rules.iter())
        .map(|rule| {
            let place_of = |id| limits.iter().position(|limit| limit.id == id);
            rule.buckets.iter().filter_map(|bucket| place_of(bucket.limit_id)).collect()
        })
        .collect();
    let mut busiest = BusiestSecond::default();
    let mut undecided = UndecidedCounts::default();
    let capture = capture.read(|now, frame| {
        let routed = engine.route(now, frame);
        let Some(rule) = routed.rule else { return Ok(()) };
        if routed.is_undecided {
            undecided.count(rule);
            return Ok(());
        }
        if !by_rule[rule].is_empty() {
            busiest.add(now, routed.origin.size);
        }
        for place in &by_rule[rule] {
            let Surveyed { limit, demand, id, .. } = &mut limits[*place];
            // A customer's plan is not the limit's to choose.
            let Some(key) = engine.key(*id) else { continue };
            let bucket =
                if limit.per == Per::All { Default::default() } else { (key.hash.0, key.address) };
            demand.add(bucket, now, routed.origin.size);
            if demand.buckets() > max_buckets as usize {
                bail!(Problem::new(
                    format!("the capture has more than {max_buckets} {}s", limit.per),
                    "raise --max-sources, which takes up to a kilobyte for each",
                ));
            }
        }
        Ok(())
    })?;
    let undecided = undecided.named(registry);
    if busiest.most.packets == 0 && undecided.is_empty() {
        bail!(Problem::new(
            "the capture has no packets that a limit would apply to",
            "capture some normal incoming traffic: tcpdump -i IFACE -Q in -s 128 -w FILE",
        ));
    }
    Ok(Survey { limits, busiest_second: busiest.most, undecided, capture })
}

/// In the order of the file. The data path has its own, so each is looked up among the layers.
fn limits_of(policy: &Policy, registry: &Registry) -> Vec<Surveyed> {
    let layered = layered_rules(policy);
    let incoming = || {
        let rules = layered.iter().zip(&registry.rules);
        rules.filter(|(rule, _)| rule.id.direction.is_ingress())
    };
    let owners = policy.rules.iter().map(|rule| (Some(rule.name.as_str()), &rule.limits));
    let mut found: Vec<Surveyed> = Vec::new();
    for (name, limits) in owners.chain([(None, &policy.overall)]) {
        let is_owner = |rule: &LayeredRule| name.is_none() || rule.id.name() == name;
        for (place, limit) in limits.iter().enumerate() {
            let id = (incoming().filter(|(rule, _)| is_owner(rule)))
                .flat_map(|(rule, record)| rule.layers.iter().zip(&record.buckets))
                .filter(|(layer, _)| layer.purpose == Purpose::Limit && layer.limit == *limit)
                .filter(|(layer, _)| layer.overall.is_some() == name.is_none())
                .map(|(_, bucket)| bucket.limit_id)
                .find(|id| found.iter().all(|other| other.id != *id));
            found.extend(id.map(|id| Surveyed {
                rule: name.map(String::from),
                place,
                limit: limit.clone(),
                demand: Demand::on(limit),
                id,
            }));
        }
    }
    found
}
