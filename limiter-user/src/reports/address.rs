//! Why an address passes or is dropped.

use std::net::IpAddr;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::usage::CustomerUsage;
use crate::{
    attachment::{Attachment, State},
    kernel::now,
    policy::{Listing, Policy, Prefix, Side},
    problem::Problem,
    stats::{
        BanReport, Explanation, KnownEntry, Lately, Observation, RuleStatus, Service, Verdict,
    },
};

pub struct AddressReport<'a> {
    interface: &'a str,
    pub address: IpAddr,
    pub policy: &'a Policy,
    pub explanation: Explanation<'a>,
    /// On the packets that reach the rules.
    pub verdict: Verdict<'a>,
    pub lately: Lately,
    pub customer: Option<CustomerUsage<'a>>,
    pub service: Option<Service>,
    /// Nothing, if it reaches no rule.
    pub known: Option<Vec<KnownEntry>>,
    /// Those that are for a rule which the policy does not enforce.
    pub idle_bans: Vec<BanReport>,
    pub replies: Option<Replies>,
}

/// What becomes of its replies to this side, where that is not what becomes of its other packets.
#[derive(Clone, Copy)]
pub enum Replies {
    PassDenyLists,
    PassRules,
    PassBans,
    AreDropped,
}

impl<'a> AddressReport<'a> {
    pub fn of(
        Attachment { interface, state, .. }: &'a Attachment,
        address: IpAddr,
    ) -> Result<Self> {
        let policy = state.policy();
        let customer = policy.customer_of(address.into());
        let observation =
            customer.map(|customer| Observation::begin(state, customer)).transpose()?;
        let lately = Lately::observe(state, address, customer.is_some());
        let explanation = Explanation::of(state, address, now())?;
        let rules = explanation.reached_rules();
        let service = observation
            .map(|begun| begun.end(&rules_each_way(state, address, &explanation)?))
            .transpose()?;
        let usage = customer.map(|_| state.usage()).transpose()?;
        let is_fair = |status: &&RuleStatus| status.buckets.iter().any(|bucket| bucket.is_fair);
        let learning = rules.iter().find(is_fair).or(rules.first());
        Ok(Self {
            interface: &interface.name,
            address,
            policy,
            verdict: Verdict::of(rules, &lately, service.as_ref()),
            lately,
            customer: customer
                .zip(usage)
                .map(|(customer, usage)| CustomerUsage::of(customer, &usage)),
            service,
            known: learning
                .map(|status| state.view().known_entries(address.into(), status.direction, now())),
            idle_bans: Explanation::idle_bans(state, address, now())?,
            replies: Replies::of(&explanation, state),
            explanation,
        })
    }

    fn verdict_name(&self) -> &'static str {
        match (&self.explanation, &self.verdict) {
            (Explanation::Listed(listing), _) if listing.side == Side::Allow => "allowed",
            (Explanation::Listed(_), _) => "denied",
            (Explanation::Banned(_) | Explanation::PartlyBanned(..), _) => "banned",
            (_, Verdict::Unlimited) => "unlimited",
            (_, Verdict::Within) => "within_limits",
            (_, Verdict::Dropped(_)) => "dropped_by_rule",
            (_, Verdict::Suspended(_) | Verdict::OverItsOwn(_)) => "over_limit",
            (_, Verdict::OverAnother(limit)) if !limit.per.is_shared() => "over_limit",
            (_, Verdict::OverAnother(_) | Verdict::Drained(..) | Verdict::HeldByNode(_)) => {
                "shared_limit_drained"
            }
        }
    }
}

/// A deny list or a ban stops only what comes in.
fn rules_each_way<'a>(
    state: &'a State,
    address: IpAddr,
    explanation: &Explanation,
) -> Result<Vec<RuleStatus<'a>>> {
    let mut rules = Explanation::rules(state, address, now())?;
    match explanation {
        Explanation::Listed(listing) if listing.side == Side::Allow => rules.clear(),
        Explanation::Listed(_) | Explanation::Banned(_) => {
            rules.retain(|status| !status.direction.is_ingress())
        }
        _ => {}
    }
    Ok(rules)
}

impl Replies {
    fn of(explanation: &Explanation, state: &State) -> Option<Self> {
        let are_allowed = state.policy().allow_replies;
        match explanation {
            Explanation::Listed(listing) if listing.side == Side::Allow => None,
            Explanation::Listed(_) => are_allowed.then_some(Self::PassDenyLists),
            Explanation::Banned(ban) if ban.each().any(|one| one.covers.is_everything()) => {
                are_allowed.then_some(Self::AreDropped)
            }
            _ if are_allowed => Some(Self::PassRules),
            Explanation::Rules(_) => None,
            _ if state.manifest.tc_setup.tracking.is_off() => None,
            Explanation::Banned(_) | Explanation::PartlyBanned(..) => Some(Self::PassBans),
        }
    }
}

/// For a customer, the first address that is its own.
pub fn address_of(subject: &str, policy: &Policy) -> Result<IpAddr, Problem> {
    if let Ok(address) = subject.parse::<IpAddr>() {
        return Ok(address.to_canonical());
    }
    if policy.customers.is_none() {
        let cause = format!("{subject:?} is not an IP address");
        return Err(
            Problem::new(cause, "give one such as 192.0.2.7, with no prefix length").usage()
        );
    }
    let customer = policy.customer_named(subject)?;
    let is_own = |address: &IpAddr| {
        policy.customer_of((*address).into()).is_some_and(|owner| owner.index == customer.index)
    };
    let mut addresses = customer.prefixes().flat_map(Prefix::first_addresses);
    addresses.find(is_own).ok_or_else(|| {
        Problem::new(
            format!("the first addresses of {subject:?} are in other rows"),
            "give one of its addresses instead",
        )
    })
}

/// Every field is there for every verdict.
impl Serialize for AddressReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (entry, ban) = match &self.explanation {
            Explanation::Listed(listing) => (Some(entry_json(listing)), None),
            Explanation::Banned(ban) => (None, Some(ban.clone())),
            Explanation::PartlyBanned(bans, _) => {
                (None, Some(BanReport { also: bans[1..].to_vec(), ..bans[0].clone() }))
            }
            Explanation::Rules(_) => (None, None),
        };
        let ttls = |known: &[KnownEntry]| known.iter().map(|one| one.ttl).collect::<Vec<_>>();
        let so_far = self.lately.so_far;
        let counts = so_far.map(|reading| reading.counts).unwrap_or_default();
        let object = json!({
            "interface": self.interface,
            "address": self.address,
            "dry_run": self.policy.dry_run,
            "verdict": self.verdict_name(),
            "customer": self.customer,
            "service": self.service,
            "entry": entry,
            "limit": self.verdict.limit().filter(|_| ban.is_none()),
            "ban": ban,
            "rules": self.explanation.reached_rules().iter().map(rule_json).collect::<Vec<_>>(),
            "known_ttls": self.known.as_deref().map(ttls),
            "passed": counts.passed,
            "dropped": counts.dropped,
            "blameless_packets": so_far.map_or(0, |reading| reading.collateral_packets),
        });
        object.serialize(serializer)
    }
}

fn entry_json(Listing { prefix, origin, .. }: &Listing) -> Value {
    let (file, line) = origin.map(|(list, line)| (&list.path, line)).unzip();
    json!({ "prefix": prefix, "file": file, "line": line.filter(|line| *line != 0) })
}

fn rule_json(status: &RuleStatus) -> Value {
    let drops_all = status.rule.drops_all();
    let buckets = status.buckets.iter().map(|bucket| {
        json!({
            "per": bucket.per,
            "prefix": bucket.shared_by,
            "rate": bucket.quota.rate.to_string(),
            "unit": bucket.quota.rate.unit,
            "capacity": bucket.quota.capacity,
            "balance": bucket.balance,
        })
    });
    json!({
        "name": status.rule.name,
        "direction": status.direction,
        "dry_run": status.rule.dry_run,
        "drops_all": drops_all,
        "wait_seconds": (!drops_all).then(|| status.wait().as_secs_f64()),
        "buckets": buckets.collect::<Vec<_>>(),
    })
}
