//! A policy in words.

use std::{
    io::{self, Write},
    time::Duration,
};

use limiter_common::layout::{
    connections::CONNECTIONS, log::LOGS_IN_A_SET, slot::Slot, word::Word,
};

use super::text::{self, field};
use crate::{
    attachment::{Attachment, Queue, State},
    policy::{DEFAULT_RULE, Limit, Per, Policy, Rule, Side, bytes_per_log},
    quote::some_of,
    stats::{BanReport, ClusterReport, Memory, Report},
};

pub fn policy(out: &mut dyn Write, policy: &Policy) -> io::Result<()> {
    policy.overall.iter().try_for_each(|limit| field(out, "over all", limit))?;
    match &policy.rules[..] {
        [rule] if is_from_flags(rule) => {
            rule.effects().iter().try_for_each(|effect| field(out, "limit", effect))?;
            if rule.direction.is_some() {
                field(out, "covers", rule.conditions())?;
            }
        }
        rules => {
            for rule in rules {
                field(out, "rule", format!("{}: {}", rule_name(rule), rule.conditions()))?;
                rule.effects()
                    .iter()
                    .try_for_each(|effect| field(out, "", format!("  {effect}")))?;
            }
        }
    }
    for (name, per) in [("source", Per::Source), ("subnet", Per::Subnet)] {
        if per == Per::Source || policy.limits().any(|limit| limit.per == per) {
            let [ipv4, ipv6] = policy.prefix_lengths(per);
            field(out, name, format!("an IPv4 /{ipv4} or an IPv6 /{ipv6}"))?;
        }
    }
    if policy.listings(Side::Allow).next().is_none() {
        field(out, "allowed", "nobody")?;
    }
    for (name, side) in [("allowed", Side::Allow), ("denied", Side::Deny)] {
        let (inline, files) = policy.side(side);
        if !inline.is_empty() {
            field(out, name, some_of(inline, ", "))?;
        }
        for list in files {
            let count = list.entries().len() as u64;
            field(
                out,
                name,
                format!(
                    "{} prefix{} from {}",
                    text::count(count),
                    if count == 1 { "" } else { "es" },
                    list.in_words()
                ),
            )?;
        }
    }
    if let Some(list) = &policy.customers {
        let count = text::count_of(list.customers().count() as u64, "customer");
        field(out, "plans", format!("{count} from {list}"))?;
    }
    if let Some((network, path)) = policy.nodes().zip(policy.network.as_ref()) {
        let count = text::count_of(network.nodes.len() as u64, "node");
        field(out, "network", format!("{count} from {}", path.to_string_lossy().escape_debug()))?;
    }
    if let Some(framing) = policy.framing_in_words() {
        field(out, "framing", framing)?;
    }
    if !policy.tunnels.is_empty() {
        field(out, "tunnels", format!("looked into, from {}", some_of(&policy.tunnels, ", ")))?;
    }
    if policy.allow_replies {
        field(out, "replies", "pass, if they answer a connection that was opened from this side")?;
    }
    if policy.dry_run {
        field(out, "dry run", "drops are counted, and nothing is dropped")?;
    }
    Ok(())
}

/// Its size on one line, with the rates if it has only one rule.
pub fn outline(policy: &Policy) -> String {
    let rate = |limit: &Limit| match limit.per {
        Per::All => format!("{} in total", limit.rate),
        Per::Customer => "each customer's plan".into(),
        per => format!("{} per {per}", limit.rate),
    };
    let mut parts = match &policy.rules[..] {
        [rule] if !rule.limits.is_empty() => rule.limits.iter().map(rate).collect(),
        rules => vec![text::count_of(rules.len() as u64, "rule")],
    };
    parts.extend(policy.overall.iter().map(rate));
    if let [rule] = &policy.rules[..]
        && !rule.limits.is_empty()
        && !rule.takes_everything()
    {
        parts.push("for some traffic".into());
    }
    let denied = policy.deny.len()
        + policy.deny_files.iter().map(|list| list.entries().len()).sum::<usize>();
    parts.extend((denied > 0).then(|| format!("{} denied", text::count(denied as u64))));
    parts.join(", ")
}

fn is_from_flags(rule: &Rule) -> bool {
    *rule
        == Rule {
            name: DEFAULT_RULE.into(),
            limits: rule.limits.clone(),
            action: rule.action,
            max_delay: rule.max_delay,
            direction: rule.direction,
            ..Rule::default()
        }
}

pub fn rule_name(rule: &Rule) -> String {
    format!("{}{}", rule.name, if rule.dry_run { " (dry run)" } else { "" })
}

/// In up to 14 columns.
pub fn ban_term(ban: &BanReport) -> String {
    const HOURS_IN_A_DAY: u64 = 24;
    let Some(left) = ban.time_left() else { return "no end".into() };
    match left.as_secs() / 3600 {
        0..HOURS_IN_A_DAY => text::duration(left).to_string(),
        hours => format!("{}d {}h", hours / HOURS_IN_A_DAY, hours % HOURS_IN_A_DAY),
    }
}

/// Nothing, unless the policy is on trial.
pub fn trial(attachment: &Attachment) -> Option<[String; 2]> {
    let left = text::duration(attachment.state.trial_left()?);
    let interface = &attachment.interface;
    let end =
        if attachment.is_on_trial() { "the attach comes undone" } else { "the old policy returns" };
    Some([
        format!("{end} in {left}, and no other change is taken"),
        format!("keep it: limiter confirm {interface}; undo it now: limiter revert {interface}"),
    ])
}

/// Nothing, if no packet has waited.
pub fn delays(report: &Report, queue: Option<Queue>) -> Option<String> {
    let mean = text::duration(report.totals.mean_delay()?);
    let queue = queue.map(|Queue { waiting, overflowed }| {
        format!(
            "; {} wait now, and a full queue lost {}",
            text::count(waiting),
            text::count(overflowed)
        )
    });
    Some(format!("Delayed packets waited {mean} on average{}.", queue.unwrap_or_default()))
}

pub fn cluster(report: ClusterReport) -> String {
    let ClusterReport { in_sync, peers, differing_peers, seconds_since_sync } = report;
    let age = seconds_since_sync.map_or("never synced".into(), |seconds| {
        format!("synced {} ago", text::duration(Duration::from_secs_f64(seconds)))
    });
    let peers = text::count_of(peers, "peer");
    match differing_peers {
        _ if !in_sync => format!("{age}, so limits are local; see the log of `serve`"),
        0 => format!("{peers}, {age}"),
        differing => format!("{peers}, {differing} with another policy, {age}"),
    }
}

/// A name and a line for each table.
pub fn memory(memory: &Memory) -> Vec<(&'static str, String)> {
    let room = |count: u64, what: &str, bytes: u64| {
        format!("room for {} {what}, in {}", text::count(count), text::bytes(bytes))
    };
    let Memory { slots, cpus, bytes_of_cpus, floods, logs, .. } = *memory;
    // Beside each slot is its count of collateral drops.
    let bytes_of_a_slot = (size_of::<Slot>() + size_of::<Word>()) as u64;
    let each = text::bytes(bytes_of_cpus / cpus);
    let all = text::bytes(bytes_of_cpus);
    let mut lines = vec![
        ("table", room(slots.into(), "sources", u64::from(slots) * bytes_of_a_slot)),
        ("CPUs", format!("{each} each for {}, so {all}", text::count_of(cpus, "possible CPU"))),
        ("known", room(floods.known_sources(), "known sources", floods.known_bytes())),
    ];
    if memory.has_recent_sources {
        let rate = text::rate(floods.outlasted_rate(), "pps");
        let bytes = text::bytes(floods.recent_bytes());
        lines.push((
            "floods",
            format!("new clients are told from a flood of up to {rate}, in {bytes}"),
        ));
    }
    if memory.bytes_of_connections > 0 {
        lines.push((
            "tracked",
            room(CONNECTIONS.into(), "connections", memory.bytes_of_connections),
        ));
    }
    if logs.sets > 0 {
        let count = u64::from(logs.sets) * LOGS_IN_A_SET as u64;
        let bytes = text::bytes(count * bytes_per_log(logs.length));
        lines.push((
            "windows",
            format!("room for the logs of {} sources, in {bytes}", text::count(count)),
        ));
    }
    if memory.queue_length > 0 {
        let length = text::count(memory.queue_length.into());
        lines.push(("queue", format!("up to {length} packets from all sources")));
    }
    lines
}

pub fn print_memory(out: &mut dyn Write, state: &State) -> io::Result<()> {
    memory(&Memory::of(state)).iter().try_for_each(|(name, line)| field(out, name, line))
}
