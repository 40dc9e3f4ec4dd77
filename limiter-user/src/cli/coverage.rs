//! What `attach` says of the traffic that an operator may not have meant to limit, or to leave.

use std::{
    io::{self, Write},
    ops::RangeInclusive,
};

use limiter_common::parse::ip::{TCP, UDP};

use super::text;
use crate::{
    kernel::Interface,
    policy::{Direction, Policy, Ports, Rule, Side},
};

const SSH: RangeInclusive<u16> = 22..=22;

/// Where Linux takes a client's port from, unless told otherwise.
const CLIENT_PORTS: RangeInclusive<u16> = 32_768..=60_999;

/// Nothing, if some rule takes whatever the others leave.
pub fn print_the_rest(out: &mut dyn Write, policy: &Policy) -> io::Result<()> {
    if policy.rules.is_empty() || policy.rules.iter().any(Rule::takes_everything) {
        return Ok(());
    }
    let fate =
        if policy.overall.is_empty() { "is not limited" } else { "meets only the limits over all" };
    text::field(out, "the rest", format!("other traffic {fate}"))
}

pub fn print(out: &mut dyn Write, policy: &Policy, interface: &Interface) -> io::Result<()> {
    if may_cover(policy, takes_ssh) {
        writeln!(
            out,
            "This also covers SSH, unless it is allowed: limiter set {interface} --allow ADDRESS"
        )?;
    }
    if policy.allow_replies || !may_cover(policy, takes_replies) {
        return Ok(());
    }
    write!(out, "It covers replies to this side's own connections too")?;
    if let Some(bits) = policy.download_rate() {
        let verb = if policy.dry_run { "would get" } else { "gets" };
        write!(out, ", so a download {verb} at most {} Mbit/s", three_digits(bits / 1e6))?;
    }
    writeln!(out, ".\nTo spare them: limiter set {interface} --allow-replies")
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

/// Rounded to three significant digits, or to a whole number if that has more.
fn three_digits(value: f64) -> f64 {
    let scale = 10_f64.powf((2.0 - value.log10().floor()).max(0.0));
    (value * scale).round() / scale
}
