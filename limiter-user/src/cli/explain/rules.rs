//! What `explain` says of the rules that an address reaches.

use std::io::{self, Write};

use crate::{
    cli::{describe, flood, text},
    policy::{Per, Unit},
    reports::AddressReport,
    stats::{BucketStatus, FULL_PACKET, NamedLimit, RuleStatus, Verdict},
};

pub fn print(out: &mut dyn Write, report: &AddressReport) -> io::Result<()> {
    let rules = report.explanation.reached_rules();
    if rules.is_empty() {
        return writeln!(out, "{} passes, as no rule matches it.", report.address);
    }
    print_verdict(out, report)?;
    if matches!(report.verdict, Verdict::Suspended(_)) {
        return Ok(());
    }
    rules.iter().try_for_each(|status| print_rule(out, status, report))
}

fn print_verdict(out: &mut dyn Write, report: &AddressReport) -> io::Result<()> {
    let AddressReport { address, lately, .. } = report;
    let in_words = |limit: &NamedLimit| {
        flood::limit(limit.per, &limit.rate.to_string(), &limit.direction.label(limit.rule))
    };
    let rules = report.explanation.reached_rules().iter().map(|status| status.rule);
    let mut drop_rules = rules.filter(|rule| rule.drops_all() && !rule.dry_run);
    match &report.verdict {
        Verdict::Drained(limit, flood) => {
            let verb = if lately.has_collateral_drops() { "loses packets to" } else { "shares" };
            writeln!(out, "{address} is within its own limits, but {verb} one that is drained:")?;
            writeln!(out, "{}.", in_words(limit))?;
            for line in flood.iter().flat_map(|flood| flood::lines(flood).into_iter().skip(1)) {
                writeln!(out, "  {line}")?;
            }
            let Some(sent) = lately.sent.filter(|sent| sent.counts.packets() > 0) else {
                return Ok(());
            };
            let rate = |packets| text::rate(packets as f64 / lately.elapsed.as_secs_f64(), "pps");
            let [all, lost] = [sent.counts.packets(), sent.counts.dropped.packets].map(rate);
            writeln!(out, "{all} arrive in its name, of which {lost} are dropped.")
        }
        Verdict::Suspended(_) => {
            writeln!(out, "{address} is dropped, because its customer is suspended.")
        }
        Verdict::HeldByNode(name) => {
            writeln!(out, "{address} is within its own limits, but shares {name}, which is full.")
        }
        Verdict::OverItsOwn(NamedLimit { rule, direction, rate, .. }) => {
            let rule = direction.label(rule);
            writeln!(out, "{address} is over a limit of the rule {rule}: its own, of {rate}.")
        }
        Verdict::OverAnother(limit) => {
            writeln!(
                out,
                "{address} is within its own limits, but loses packets to\n{}.",
                in_words(limit)
            )
        }
        Verdict::Dropped(rule) => {
            writeln!(out, "{address} is dropped by the rule {}.", describe::rule_name(rule))
        }
        _ if lately.has_collateral_drops() => writeln!(
            out,
            "{address} is within its own limits. What it loses was forged in its name,\n\
             or met a shared limit that was empty for a moment."
        ),
        _ if let Some(rule) = drop_rules.next() => writeln!(
            out,
            "{address} is within its limits, but loses whatever matches a drop rule such as\n\
             {}. Those drops are not counted by source.",
            describe::rule_name(rule)
        ),
        Verdict::Unlimited | Verdict::Within => writeln!(out, "{address} is within its limits."),
    }
}

fn print_rule(out: &mut dyn Write, status: &RuleStatus, report: &AddressReport) -> io::Result<()> {
    let name = status.direction.label(&describe::rule_name(status.rule));
    writeln!(out, "  {name}: {}", status.rule.conditions())?;
    if status.rule.drops_all() {
        let verb = if status.rule.dry_run { "would be" } else { "is" };
        return writeln!(out, "    all of it {verb} dropped");
    }
    status.buckets.iter().try_for_each(|bucket| print_bucket(out, bucket))?;
    let is_shown = |per| status.buckets.iter().any(|bucket| bucket.per == per);
    let mut others = status.limits.iter().filter(|limit| !is_shown(limit.per)).peekable();
    if others.peek().is_some() {
        return others
            .try_for_each(|limit| writeln!(out, "    {} for each {}", limit.rate, limit.per));
    }
    let in_bytes = status.buckets.iter().any(|bucket| bucket.quota.rate.unit == Unit::Bytes);
    let packet =
        if in_bytes { format!("a packet of {FULL_PACKET} bytes") } else { "a packet".into() };
    let is_own_empty =
        status.buckets.iter().any(|bucket| bucket.per.is_own() && !bucket.wait.is_zero());
    let is_shared_full = matches!(report.verdict, Verdict::HeldByNode(_))
        || status.drained(&report.lately.floods).is_some_and(|(_, flood)| flood.is_some());
    let passes = if status.rule.dry_run { "would pass" } else { "passes" };
    match status.wait() {
        _ if is_shared_full && !is_own_empty => {
            writeln!(out, "    {packet} competes with others for what is left")
        }
        wait if wait.is_zero() => writeln!(out, "    {packet} {passes} now"),
        wait => writeln!(out, "    {packet} {passes} again in {}", text::duration(wait)),
    }
}

fn print_bucket(out: &mut dyn Write, bucket: &BucketStatus) -> io::Result<()> {
    let rate = &bucket.quota.rate;
    let capacity = bucket.quota.capacity;
    let unit = if rate.unit == Unit::Bytes { "bytes" } else { "tokens" };
    let sharers = if bucket.per == Per::Customer { "the customer" } else { "all sources" };
    let owner = bucket.shared_by.map_or(sharers.into(), |prefix| prefix.to_string());
    // Rounded down, so that a bucket just short of a packet does not seem to hold one.
    let balance = (bucket.balance * 100.0).floor() / 100.0;
    let yellow = if bucket.is_outer { ", green or yellow" } else { "" };
    writeln!(out, "    {rate} for {owner}{yellow}: {balance} of {capacity} {unit} left")
}
