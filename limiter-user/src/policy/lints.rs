//! Settings that are legal, and almost surely not what was meant.

use std::time::Duration;

use limiter_common::layout::key::Family;

use super::{
    Capacity, Direction, FULL_PACKET, Invalid, Limit, Listing, Per, Policy, Rate, Rule, Side, Unit,
    quantity,
};
use crate::problem::Problem;

/// From here on, a number with no unit is likelier to be a link's speed than a count of packets.
const LINK_SPEED: u64 = 10_000_000;

/// TCP opens with ten full segments.
const OPENING_BURST: u64 = 10 * FULL_PACKET;

/// Well-known ports. The IP protocols that have these numbers are out of use.
const PORTS_OF_SERVICES: [u8; 8] = [21, 22, 23, 25, 53, 80, 110, 123];

impl Policy {
    pub fn lints(&self) -> Vec<Invalid> {
        let in_rules = self.rules.iter().enumerate().flat_map(|(index, rule)| {
            let lints = [port_as_protocol(rule), flows_alone(rule, &self.overall)]
                .into_iter()
                .flatten()
                .chain(in_limits(&rule.limits));
            lints.map(move |lint| lint.within("rule", index))
        });
        let allowing = self.listings(Side::Allow).filter_map(allows_everyone);
        allowing
            .chain(self.unused_plans())
            .chain(in_limits(&self.overall))
            .chain(in_rules)
            .collect()
    }

    fn unused_plans(&self) -> Option<Invalid> {
        self.customers.as_ref()?;
        let problem = match Direction::WAYS.map(|way| self.limit_per_customer(way).is_some()) {
            [true, true] => return None,
            [false, false] => Problem::new(
                "no limit is per customer, so nobody is held to a plan",
                "add a limit with per = \"customer\" to a rule with direction = \"both\"",
            ),
            [has_up, _] => Problem::new(
                format!("nobody is held to the column {}", if has_up { "down" } else { "up" }),
                "give the rule with the limit per customer direction = \"both\"",
            ),
        };
        Some(Invalid::at("customers", problem))
    }
}

fn allows_everyone(listing: Listing) -> Option<Invalid> {
    let key = if listing.origin.is_some() { "allow_files" } else { "allow" };
    let family = if listing.prefix.family() == Family::Ipv4 { "IPv4" } else { "IPv6" };
    (listing.prefix.length() == 0).then(|| {
        let cause = format!("{listing} covers every {family} address, so none of them is limited");
        Invalid::at(key, Problem::new(cause, "to allow one address, leave the /0 out"))
    })
}

fn port_as_protocol(rule: &Rule) -> Option<Invalid> {
    let mut numbers = rule.protocol.iter().flatten().flat_map(|protocol| &protocol.0);
    let number = numbers.find(|number| PORTS_OF_SERVICES.contains(number))?;
    let problem = Problem::new(
        format!("the protocol {number} is an IP protocol that is out of use, and not a port"),
        format!("write --port {number}, or port = {number} in a file"),
    );
    Some(Invalid::at("protocol", problem))
}

fn flows_alone(rule: &Rule, overall: &[Limit]) -> Option<Invalid> {
    let index = rule.limits.iter().position(|limit| limit.per == Per::Flow)?;
    let problem = Problem::new(
        "each flow has a limit and its source has none, so a sender gets more by changing ports",
        "add a limit with per = \"source\", large enough for all who share one address",
    );
    let has_cover = rule
        .limits
        .iter()
        .chain(overall)
        .any(|limit| limit.per.is_own() || limit.per == Per::Subnet);
    (!has_cover).then(|| Invalid::at("per", problem).within("limit", index))
}

fn in_limits(limits: &[Limit]) -> impl Iterator<Item = Invalid> {
    limits.iter().enumerate().flat_map(move |(index, limit)| {
        let written = &limit.written;
        let peak_rate = written.peak_rate.as_ref();
        let small = |rate, given| small_burst(rate, given?, limit.max_delay().is_some());
        let lints = [
            ("rate", missing_unit(&limit.rate).or_else(|| swapped(limit, limits))),
            ("peak_rate", peak_rate.and_then(missing_unit)),
            ("capacity", small(&limit.rate, written.capacity)),
            ("excess_capacity", small(&limit.rate, written.excess_capacity)),
            ("peak_capacity", peak_rate.and_then(|rate| small(rate, written.peak_capacity))),
        ];
        lints.into_iter().filter_map(move |(key, problem)| {
            Some(Invalid::at(key, problem?).within("limit", index))
        })
    })
}

/// `100M` counts packets here, and bits to iperf and in most people's speech.
fn missing_unit(rate: &Rate) -> Option<Problem> {
    let text = rate.to_string();
    let amount = text.split('/').next()?.trim_end();
    let (_, multiplier) = quantity::number(amount)?;
    let is_each_second = rate.over(Duration::from_secs(1)) == rate.count;
    if quantity::suffix(multiplier)?.1.is_some() || !is_each_second {
        return None;
    }
    let number = amount.strip_suffix(multiplier)?.trim_end();
    let lower = multiplier.to_ascii_lowercase();
    let upper = multiplier.to_ascii_uppercase();
    let meant = match &*lower {
        "m" | "g" => format!("{number}{lower}bit for bits"),
        "ki" | "mi" | "gi" => format!("{number}{}B/s for bytes", upper.replace('I', "i")),
        _ if rate.count >= LINK_SPEED => format!("{}mbit for bits", rate.per_second() / 1e6),
        _ => return None,
    };
    Some(Problem::new(
        format!("the rate {amount} has no unit, so it means {} packets a second", rate.count),
        format!("write {meant}, or {number}{multiplier}pps if you mean packets"),
    ))
}

/// Beside a rate in bytes, a capacity with no unit is in bytes too, however few.
fn small_burst(
    rate: &Rate,
    Capacity { amount, unit }: Capacity,
    is_queued: bool,
) -> Option<Problem> {
    // At a lower rate, the limit is not meant for full packets.
    if rate.unit != Unit::Bytes || rate.over(Duration::from_secs(1)) < FULL_PACKET {
        return None;
    }
    let why = if amount < FULL_PACKET {
        "less than one full packet".into()
    } else if unit.is_none()
        && !is_queued
        && amount < rate.over(Duration::from_millis(1)).min(OPENING_BURST)
    {
        format!("less than a millisecond of {rate}")
    } else {
        return None;
    };
    let choice = match unit {
        None => format!("write {}B for {amount} full packets", amount * FULL_PACKET),
        Some(_) => format!("write {OPENING_BURST}B or more"),
    };
    Some(Problem::new(
        format!("the burst is {amount} bytes, which is {why}, so TCP will crawl"),
        format!("{choice}, or leave it out to have it derived"),
    ))
}

/// A limit that many share, and that is tighter in every way than the one for each of them.
fn swapped(shared: &Limit, limits: &[Limit]) -> Option<Problem> {
    let size = |limit: &Limit| {
        [limit.rate.per_second(), limit.capacity() as f64]
            .map(|tokens| tokens / limit.cost() as f64)
    };
    let is_idle = |each: &&Limit| {
        let [rate, burst] = size(each);
        let [shared_rate, shared_burst] = size(shared);
        matches!((each.per, shared.per), (Per::Source, Per::Subnet) | (Per::Source | Per::Subnet, Per::All))
            && each.rate.unit == shared.rate.unit
            && each.only_drops()
            && shared.only_drops()
            && shared_rate < rate
            && shared_burst <= burst
            // That has a warning of its own.
            && missing_unit(&each.rate).is_none()
    };
    let each = limits.iter().find(is_idle)?;
    let sharers = if shared.per == Per::All { "in total" } else { "per subnet" };
    Some(Problem::new(
        format!(
            "{} {sharers} is below {} per {}, so one {} can take it all",
            shared.rate, each.rate, each.per, each.per
        ),
        "swap the two rates, or raise the shared one",
    ))
}
