//! A policy in words.

use std::{
    io::{self, Write},
    time::Duration,
};

use limiter_common::layout::{
    connections::CONNECTIONS,
    log::{LOGS_IN_A_SET, Pool},
    slot::Slot,
    word::Word,
};

use super::text::{self, field};
use crate::{
    attachment::{Attachment, Queue, State},
    kernel::bpf::connections::bytes_of,
    plan::View,
    policy::{DEFAULT_RULE, Per, Policy, Rule, Side, bytes_per_log},
    quote::some_of,
    stats::{BanReport, ClusterReport, ConnectionReport, Report},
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

/// The limits on one line, or else how many rules there are.
pub fn summary(policy: &Policy) -> String {
    match &policy.rules[..] {
        [] if !policy.overall.is_empty() => some_of(&policy.overall, "; "),
        [rule] => rule.effects().join("; "),
        rules => format!("{} rules", rules.len()),
    }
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
pub fn trial(attachment: &Attachment) -> Option<String> {
    let (left, interface) = (text::duration(attachment.state.trial_left()?), &attachment.interface);
    let end =
        if attachment.is_on_trial() { "the attach comes undone" } else { "the old policy returns" };
    Some(format!(
        "{end} in {left} without `limiter confirm {interface}`, or now with `limiter revert {interface}`"
    ))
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

pub fn table_size(slots: u32) -> String {
    // Beside each slot is its count of blameless drops.
    let memory = text::bytes(u64::from(slots) * (size_of::<Slot>() + size_of::<Word>()) as u64);
    format!("room for {} sources, in {memory}", text::count(slots.into()))
}

/// The counters and caches, which every CPU that could ever be plugged in has.
pub fn cpus(out: &mut dyn Write, state: &State) -> io::Result<()> {
    let View { cpus, busy_slots, sharing, .. } = state.view();
    let (count, logs) = (cpus.iter().len(), sharing.map_or(0, |its| size_of_val(its.logs)));
    let memory = (count * cpus.bytes_each() + size_of_val(busy_slots) + logs) as u64;
    let (each, count) =
        (text::bytes(memory / count as u64), text::count_of(count as u64, "possible CPU"));
    field(out, "CPUs", format!("{each} each for {count}, so {}", text::bytes(memory)))
}

/// Nothing, for a policy that has no use for known sources.
pub fn known_sources(out: &mut dyn Write, state: &State) -> io::Result<()> {
    let memory = state.manifest.environment.flood_memory;
    let (room, bytes) = (text::count(memory.known_sources()), text::bytes(memory.known_bytes()));
    field(out, "known", format!("room for {room} known sources, in {bytes}"))?;
    if state.has_recent_sources() {
        let (rate, bytes) =
            (text::rate(memory.outlasted_rate(), "pps"), text::bytes(memory.recent_bytes()));
        field(
            out,
            "floods",
            format!("new clients are told from a flood of up to {rate}, in {bytes}"),
        )?;
    }
    Ok(())
}

/// Nothing, unless connections are tracked.
pub fn connections(out: &mut dyn Write, state: &State) -> io::Result<()> {
    let Ok(Some(report)) = ConnectionReport::of(state) else { return Ok(()) };
    let memory = state.manifest.tc_setup.tracking.rooms().iter().copied().map(bytes_of).sum();
    let (room, memory) = (text::count(CONNECTIONS.into()), text::bytes(memory));
    let opened = text::count(report.opened);
    let line = match report.accepted.map(text::count) {
        None => format!("room for {room} connections, in {memory}; {opened} in use"),
        Some(accepted) => format!(
            "room for {room} connections each way, in {memory}; {opened} out and {accepted} in"
        ),
    };
    field(out, "tracked", line)
}

/// Nothing, for a policy without sliding windows.
pub fn logs(out: &mut dyn Write, pool: Pool) -> io::Result<()> {
    let logs = u64::from(pool.sets) * LOGS_IN_A_SET as u64;
    if logs == 0 {
        return Ok(());
    }
    let memory = text::bytes(logs * bytes_per_log(pool.length));
    field(
        out,
        "windows",
        format!("room for the logs of {} sources, in {memory}", text::count(logs)),
    )
}

/// Nothing, for a policy that delays no packet.
pub fn queue(out: &mut dyn Write, state: &State) -> io::Result<()> {
    match state.manifest.tc_setup.queue_length {
        0 => Ok(()),
        length => field(
            out,
            "queue",
            format!("up to {} packets from all sources", text::count(length.into())),
        ),
    }
}
