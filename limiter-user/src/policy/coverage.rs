//! What a policy does to traffic that its author may not have thought of: SSH, and this host's downloads.

use std::ops::RangeInclusive;

use limiter_common::parse::ip::{TCP, UDP};

use super::{Direction, Limit, Policy, Ports, Rule, Side, Unit};

/// The size of a download's packets on Ethernet.
const PACKET_BYTES: f64 = 1500.0;

const SSH: RangeInclusive<u16> = 22..=22;

/// Where Linux takes a client's port from, unless told otherwise.
const CLIENT_PORTS: RangeInclusive<u16> = 32_768..=60_999;

impl Policy {
    pub fn may_cover_ssh(&self) -> bool {
        may_cover(self, takes_ssh)
    }

    pub fn may_cover_replies(&self) -> bool {
        may_cover(self, takes_replies)
    }

    /// In bits a second, under the first rule that takes TCP from any server, if that holds it back.
    pub fn download_rate(&self) -> Option<f64> {
        let mut incoming = self.rules.iter().filter_map(|rule| rule.facing(Direction::Ingress));
        let rule = incoming.find(takes_any_download).unwrap_or_default();
        if rule.drops_all() {
            return Some(0.0);
        }
        rule.limits.iter().chain(&self.overall).filter_map(bits_per_second).min_by(f64::total_cmp)
    }
}

fn takes_any_download(rule: &Rule) -> bool {
    let others = Rule { protocol: None, established: None, ..rule.clone() };
    rule.matches_protocol(TCP) && rule.established != Some(false) && others.takes_everything()
}

fn bits_per_second(limit: &Limit) -> Option<f64> {
    let rate = limit.ceiling()?.rate;
    let bytes = if rate.unit == Unit::Bytes { 1.0 } else { PACKET_BYTES };
    Some(rate.per_second() / limit.cost() as f64 * bytes * 8.0)
}

fn may_cover(policy: &Policy, takes: fn(&Rule) -> bool) -> bool {
    let mut rules =
        policy.rules.iter().flat_map(|rule| Direction::WAYS.map(|way| rule.facing(way)));
    policy.listings(Side::Deny).next().is_some()
        || !policy.overall.is_empty()
        || rules.any(|rule| rule.is_some_and(|rule| !rule.dry_run && takes(&rule)))
}

fn takes_ssh(rule: &Rule) -> bool {
    rule.matches_protocol(TCP)
        && overlaps(rule.port.as_deref(), SSH)
        && overlaps(rule.source_port.as_deref(), CLIENT_PORTS)
}

fn takes_replies(rule: &Rule) -> bool {
    (rule.matches_protocol(TCP) || rule.matches_protocol(UDP))
        && !rule.syn
        && overlaps(rule.port.as_deref(), CLIENT_PORTS)
}

fn overlaps(condition: Option<&[Ports]>, wanted: RangeInclusive<u16>) -> bool {
    let meets =
        |Ports(ports): &Ports| ports.start() <= wanted.end() && wanted.start() <= ports.end();
    condition.is_none_or(|all| all.iter().any(meets))
}
