//! `explain`.

use std::{
    io::{self, Write},
    net::IpAddr,
};

use anyhow::Result;
use clap::Args;

use super::{describe, explain_json, flood, text};
use crate::{
    attachment::{Attachment, PinRoot, State},
    kernel::now,
    policy::{Customer, Limit, Per, Policy, Prefix, Side, Unit},
    problem::Problem,
    stats::{
        Explanation, FULL_PACKET, Lately, Level, Reading, RuleStatus, Service, Usage, Verdict,
    },
};

#[derive(Args)]
pub struct Explain {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// An address, or a customer's name
    #[arg(value_name = "ADDRESS|NAME")]
    subject: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let attachment = Attachment::open(root, &self.interface)?;
        let address = address_of(&self.subject, attachment.state.policy())?;
        attachment.lasting_damage()?.iter().for_each(text::warn);
        match self.json {
            true => text::json(out, &explain_json::of(&attachment, address)?),
            false => print(out, &attachment.state, address),
        }
    }
}

/// For a customer, the first address that is its own.
fn address_of(subject: &str, policy: &Policy) -> Result<IpAddr, Problem> {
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
        policy.customer_of((*address).into()).is_some_and(|its| its.index == customer.index)
    };
    let mut addresses = customer.prefixes().flat_map(Prefix::first_addresses);
    addresses.find(is_own).ok_or_else(|| {
        Problem::new(
            format!("the first addresses of {subject:?} are in other rows"),
            "give one of its addresses instead",
        )
    })
}

fn print_service(
    out: &mut dyn Write,
    policy: &Policy,
    customer: Customer,
    service: &Service,
) -> io::Result<()> {
    if let Some(network) = policy.nodes().filter(|_| customer.parent.is_some()) {
        let above = network.upwards_from(customer.parent.map(|(position, _)| position));
        let names: Vec<_> = above.map(|position| network.node(position).name.as_str()).collect();
        text::field(out, "under", names.join(", under "))?;
    }
    for (name, way) in [("down", &service.down), ("up", &service.up)] {
        let holder = match &way.held_by {
            None => "nothing holds it".into(),
            Some(Level::Suspension) => "suspended, by a rate of 0".into(),
            Some(Level::Plan { rate }) => format!("held by its own plan of {rate}"),
            Some(Level::Node { name, rate }) => format!("held by {name}, which is full at {rate}"),
            Some(Level::Limit { per: Per::All, rate }) => {
                format!("held by the total, which is full at {rate}")
            }
            Some(Level::Limit { per, rate }) => format!("held by the limit of {rate} per {per}"),
        };
        let (rate, wait) = (text::rate(way.bits_per_second, "bit/s"), way.wait_seconds * 1e3);
        text::field(
            out,
            name,
            format!("{rate} now, waits {wait:.1} ms, loses {:.1}%", way.loss * 100.0),
        )?;
        text::field(out, "", holder)?;
    }
    Ok(())
}

pub fn print(out: &mut dyn Write, state: &State, address: IpAddr) -> Result<()> {
    let lately = Lately::observe(state, address)?;
    let explanation = Explanation::of(state, address, now())?;
    let replies = on_replies(&explanation, state);
    let customer = state.policy().customer_of(address.into());
    if let Some((customer @ Customer { name, down, up, .. }, service)) =
        customer.zip(lately.service.as_ref())
    {
        writeln!(out, "{address} belongs to {name}, whose plan is {down} down and {up} up.")?;
        print_service(out, state.policy(), customer, service)?;
    } else if let Some(list) = &state.policy().customers {
        writeln!(out, "{address} is in no row of {list}. All such addresses share one plan.")?;
    }
    match explanation {
        Explanation::Listed(listing) if listing.side == Side::Allow => {
            writeln!(out, "{address} always passes, because of {listing}.")?;
        }
        Explanation::Listed(listing) => {
            writeln!(
                out,
                "{address} is dropped, because of {listing}.\nIt passes again once the policy stops denying it."
            )?;
        }
        Explanation::Banned(ban) => {
            writeln!(
                out,
                "{address} is dropped, because {} is banned {}.",
                ban.source,
                ban.origin()
            )?;
            for other in &ban.also {
                let term = describe::ban_term(other);
                writeln!(out, "It is also banned {}. Time left: {term}.", other.origin())?;
            }
            match ban.time_left() {
                Some(left) => writeln!(out, "It passes again in {}.", text::duration(left))?,
                None => writeln!(out, "It passes again once it is unbanned.")?,
            }
        }
        Explanation::PartlyBanned(bans, rules) => {
            for ban in &bans {
                let (source, origin) = (ban.source, ban.origin());
                writeln!(
                    out,
                    "{address} loses some packets, because {source} is banned {origin}."
                )?;
                match ban.time_left() {
                    Some(left) => writeln!(out, "They pass again in {}.", text::duration(left))?,
                    None => writeln!(out, "They pass again once it is unbanned.")?,
                }
            }
            if !rules.is_empty() {
                writeln!(out, "For the rest of its packets:")?;
                print_rules(out, address, &rules, &lately)?;
            }
        }
        Explanation::Rules(rules) => {
            print_rules(out, address, &rules, &lately)?;
            let leaves_some =
                |last: &RuleStatus| last.rule.dry_run || last.rule.looks_past_the_source();
            if rules.last().is_some_and(leaves_some) {
                writeln!(out, "  Its other traffic matches no rule, and passes.")?;
            }
            print_standing(out, state, address, &rules)?;
        }
    }
    for ban in Explanation::idle_bans(state, address, now())? {
        writeln!(out, "{} is banned {}, which drops nothing here.", ban.source, ban.origin())?;
    }
    if let Some(fate) = replies {
        writeln!(out, "Its replies to this side's own connections {fate}.")?;
    }
    if let Some(Reading { counts, blameless_packets, .. }) = lately.so_far {
        let (passed, dropped) =
            (text::count(counts.passed.packets), text::count(counts.dropped.packets));
        writeln!(out, "So far {passed} of its packets have passed and {dropped} were dropped.")?;
        if blameless_packets > 0 {
            let blameless = text::count(blameless_packets);
            writeln!(out, "Of those, {blameless} met a shared limit or were forged in its name.")?;
        }
    }
    if let Some(Usage { down, up }) = lately.usage {
        let [down, up] = [down, up].map(|counts| text::bytes(counts.passed.bytes));
        writeln!(out, "The customer has used {down} down and {up} up.")?;
    }
    if state.policy().dry_run {
        writeln!(out, "This is a dry run: what counts as dropped is let through.")?;
    }
    Ok(())
}

/// What becomes of the address's replies, if that is not what becomes of its other packets.
fn on_replies(explanation: &Explanation, state: &State) -> Option<&'static str> {
    let are_allowed = state.policy().allow_replies;
    match explanation {
        Explanation::Listed(listing) if listing.side == Side::Allow => None,
        Explanation::Listed(_) => {
            are_allowed.then_some("pass all the same, unless it is banned by hand")
        }
        Explanation::Banned(ban) if ban.each().any(|its| its.covers.is_everything()) => {
            are_allowed.then_some("are dropped too")
        }
        _ if are_allowed => Some("pass ahead of every rule"),
        Explanation::Rules(_) => None,
        _ if state.manifest.tc_setup.tracking.is_off() => None,
        Explanation::Banned(_) | Explanation::PartlyBanned(..) => Some("are not banned"),
    }
}

fn print_rules(
    out: &mut dyn Write,
    address: IpAddr,
    rules: &[RuleStatus],
    lately: &Lately,
) -> io::Result<()> {
    if rules.is_empty() {
        return writeln!(out, "{address} passes, as no rule matches it.");
    }
    print_verdict(out, address, rules, lately)?;
    for status in rules {
        writeln!(
            out,
            "  {}: {}",
            status.direction.label(&describe::rule_name(status.rule)),
            status.rule.conditions()
        )?;
        if status.rule.drops_all() {
            let verb = if status.rule.dry_run { "would be" } else { "is" };
            writeln!(out, "    all of it {verb} dropped")?;
            continue;
        }
        for bucket in &status.buckets {
            let unit = if bucket.quota.rate.unit == Unit::Bytes { "bytes" } else { "tokens" };
            let sharers = if bucket.per == Per::Customer { "the customer" } else { "all sources" };
            let owner = bucket.shared_by.map_or(sharers.into(), |prefix| prefix.to_string());
            // Rounded down, so that a bucket just short of a packet does not seem to hold one.
            let balance = (bucket.balance * 100.0).floor() / 100.0;
            let yellow = if bucket.is_outer { ", green or yellow" } else { "" };
            writeln!(
                out,
                "    {} for {owner}{yellow}: {balance} of {} {unit} left",
                bucket.quota.rate, bucket.quota.capacity
            )?;
        }
        let is_shown = |per| status.buckets.iter().any(|bucket| bucket.per == per);
        let mut others = status.limits.iter().filter(|limit| !is_shown(limit.per)).peekable();
        if others.peek().is_some() {
            others
                .try_for_each(|limit| writeln!(out, "    {} for each {}", limit.rate, limit.per))?;
            continue;
        }
        let in_bytes = status.buckets.iter().any(|bucket| bucket.quota.rate.unit == Unit::Bytes);
        let packet =
            if in_bytes { format!("a packet of {FULL_PACKET} bytes") } else { "a packet".into() };
        let is_own_empty =
            status.buckets.iter().any(|bucket| bucket.per.is_own() && !bucket.wait.is_zero());
        let is_flooded = status.drained(&lately.floods).is_some_and(|(_, flood)| flood.is_some());
        let passes = if status.rule.dry_run { "would pass" } else { "passes" };
        match status.wait() {
            _ if is_flooded && !is_own_empty => {
                writeln!(out, "    {packet} competes with others for what is left")?
            }
            wait if wait.is_zero() => writeln!(out, "    {packet} {passes} now")?,
            wait => writeln!(out, "    {packet} {passes} again in {}", text::duration(wait))?,
        }
    }
    Ok(())
}

fn print_verdict(
    out: &mut dyn Write,
    address: IpAddr,
    rules: &[RuleStatus],
    lately: &Lately,
) -> io::Result<()> {
    let label = |status: &RuleStatus| status.direction.label(&status.rule.name);
    let (status, bucket, flood) = match Verdict::of(rules, lately) {
        Verdict::Drained(status, bucket, flood) => (status, bucket, flood),
        Verdict::OverItsOwn(status, bucket) => {
            let (rule, rate) = (label(status), &bucket.quota.rate);
            return writeln!(
                out,
                "{address} is over a limit of the rule {rule}: its own, of {rate}."
            );
        }
        Verdict::OverAnother(status, Limit { per, rate, .. }) => {
            let limit = flood::limit(*per, &rate.to_string(), &label(status));
            return writeln!(
                out,
                "{address} is within its own limits, but loses packets to\n{limit}."
            );
        }
        Verdict::Dropped(status) => {
            let rule = describe::rule_name(status.rule);
            return writeln!(out, "{address} is dropped by the rule {rule}.");
        }
        Verdict::Within if lately.has_blameless_drops() => {
            return writeln!(
                out,
                "{address} is within its own limits. What it loses was forged in its name,\n\
                 or met a shared limit that was empty for a moment."
            );
        }
        Verdict::Within
            if let Some(status) =
                rules.iter().find(|its| its.rule.drops_all() && !its.rule.dry_run) =>
        {
            let rule = describe::rule_name(status.rule);
            return writeln!(
                out,
                "{address} is within its limits, but loses whatever matches a drop rule such as\n\
                 {rule}. Those drops are not counted by source."
            );
        }
        Verdict::Within => return writeln!(out, "{address} is within its limits."),
    };
    let limit = flood::limit(bucket.per, &bucket.quota.rate.to_string(), &label(status));
    let verb = if lately.has_blameless_drops() { "loses packets to" } else { "shares" };
    writeln!(out, "{address} is within its own limits, but {verb} one that is drained:\n{limit}.")?;
    for line in flood.iter().flat_map(|flood| flood::lines(flood).into_iter().skip(1)) {
        writeln!(out, "  {line}")?;
    }
    if let Some(sent) = lately.sent.filter(|sent| sent.counts.packets() > 0) {
        let rate = |packets| text::rate(packets as f64 / lately.elapsed.as_secs_f64(), "pps");
        let (all, lost) = (rate(sent.counts.packets()), rate(sent.counts.dropped.packets));
        writeln!(out, "{all} arrive in its name, of which {lost} are dropped.")?;
    }
    Ok(())
}

fn print_standing(
    out: &mut dyn Write,
    state: &State,
    address: IpAddr,
    rules: &[RuleStatus],
) -> io::Result<()> {
    let is_fair = |status: &&RuleStatus| status.buckets.iter().any(|bucket| bucket.is_fair);
    let Some(status) = rules.iter().find(is_fair).or(rules.first()) else { return Ok(()) };
    let known = state.view().acquaintances(address.into(), status.direction, now());
    let Some(usual) = known.iter().map(|its| its.usual_packets_per_second).reduce(f64::max) else {
        return writeln!(
            out,
            "It is not a known source, so under a total known ones go before it."
        );
    };
    let ttls = known.iter().map(|its| its.ttl.to_string()).collect::<Vec<_>>().join(" and ");
    writeln!(
        out,
        "It is a known source at TTL {ttls}, and usually passes {}.",
        text::rate(usual, "pps")
    )?;
    writeln!(
        out,
        "Under a total it goes first with about that much, and never with more than its limit."
    )
}
