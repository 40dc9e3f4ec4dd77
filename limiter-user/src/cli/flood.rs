//! A flood in words.

use std::time::Duration;

use super::text;
use crate::{
    plan::NO_RULE,
    policy::{Per, Share},
    stats::{Flood, Handling, Rates, Senders},
};

/// The start of the line that gives a flood's signature.
pub const SIGNATURE: &str = "mostly";

/// What it is, then who sends it, who suffers and what to do. With a short rule name, each fits 80 columns.
pub fn lines(flood: &Flood) -> Vec<String> {
    let lasted = flood.seconds.map(|seconds| Duration::from_secs((seconds.round() as u64).max(1)));
    if flood.ended {
        return ending(flood, lasted);
    }
    let lasted = lasted.map(|lasted| format!(", for {} now", text::duration(lasted)));
    let signature = Some(flood.signature.to_string()).filter(|signature| !signature.is_empty());
    let start = match drained(flood) {
        Some(limit) => overrun(flood, &limit, &lasted.unwrap_or_default()),
        None => surge(flood, &lasted.unwrap_or_default()),
    };
    start
        .into_iter()
        .chain(senders(flood).map(String::from))
        .chain(signature.map(|signature| format!("{SIGNATURE} {signature}")))
        .chain(victims(flood))
        .chain(flood.remedy.as_ref().map(|command| format!("to stop it: {command}")))
        .collect()
}

pub fn size(rates: Rates) -> String {
    format!("{} ({})", text::rate(rates.packets, "pps"), text::rate(rates.bits, "bit/s"))
}

/// The shared limit, if it drains one.
fn drained(flood: &Flood) -> Option<String> {
    let limit = limit(flood.per?, flood.rate.as_ref()?, &flood.direction.label(&flood.rule));
    Some(if flood.is_overall { format!("{limit} (shared by all)") } else { limit })
}

fn ending(flood: &Flood, lasted: Option<Duration>) -> Vec<String> {
    let after = lasted.map(|lasted| format!(" after {}", text::duration(lasted)));
    let (name, peak) = match drained(flood) {
        Some(limit) => {
            let peak = text::rate(flood.peak_refused, "pps");
            (format!("on {limit}"), format!("{peak} were over the limit"))
        }
        None => {
            (format!("of {}", traffic(flood)), format!("it was {}", text::rate(flood.peak, "pps")))
        }
    };
    vec![
        format!("the flood {name} has ended{}", after.unwrap_or_default()),
        format!("at its peak, {peak}"),
    ]
}

fn overrun(flood: &Flood, limit: &str, lasted: &str) -> Vec<String> {
    let cause = match flood.senders {
        Senders::Known => "known sources overrun",
        _ => "a flood drains",
    };
    let verb = if flood.dry_run { "would be" } else { "are" };
    let refused = size(flood.refused_per_second);
    vec![format!("{cause} {limit}"), format!("{refused} {verb} refused{lasted}")]
}

fn surge(flood: &Flood, lasted: &str) -> Vec<String> {
    let usual = flood.usual_packets_per_second.filter(|_| flood.taken_for_usual == 0.0);
    let usual = usual.map(|usual| format!(", where {} is usual", text::rate(usual, "pps")));
    vec![
        format!("a flood of {}", traffic(flood)),
        format!("{}{}{lasted}", size(flood.size()), usual.unwrap_or_default()),
        handling(flood),
    ]
}

pub fn traffic(flood: &Flood) -> &str {
    flood.traffic.as_deref().unwrap_or("traffic over a shared limit")
}

/// What limiter is doing about it.
pub fn handling(flood: &Flood) -> String {
    let rule = &flood.rule;
    let refused = flood.refused_per_second.packets / flood.size().packets.max(1.0);
    let who = match flood.handling {
        Handling::Nothing if rule == NO_RULE => return "it passes: no rule stops it".into(),
        Handling::Nothing => return format!("it passes: the rule {rule} does not stop it"),
        Handling::SharedLimit => {
            drained(flood).unwrap_or(format!("a shared limit of the rule {rule}"))
        }
        Handling::OwnLimits => format!("each sender's own limit in the rule {rule}"),
        Handling::DropRule => format!("the rule {rule}"),
        Handling::DenyList => "the deny list".into(),
        Handling::Bans => "a ban".into(),
    };
    let verb = if flood.dry_run { "would drop" } else { "drops" };
    match flood.size().packets {
        0.0 => format!("it has paused, and {who} {verb} it"),
        _ => format!("{who} {verb} {:.0}% of it", refused * 100.0),
    }
}

/// For one that has no room for more.
pub fn headline(flood: &Flood) -> String {
    let size = flood.size().packets;
    let passing = flood.passed_per_second.packets * 100.0 / size.max(1.0);
    let passes = if flood.dry_run { "would pass" } else { "passes" };
    match (&flood.traffic, drained(flood)) {
        (None, Some(limit)) => format!("and one on {limit}"),
        _ => format!(
            "and one of {}: {}, of which {passing:.0}% {passes}",
            traffic(flood),
            text::rate(size, "pps")
        ),
    }
}

/// All of that on one line.
pub fn sentence(flood: &Flood) -> String {
    lines(flood).join("; ")
}

/// `the total limit of 200pps in the rule default`.
pub fn limit(per: Per, rate: &str, rule: &str) -> String {
    let kind = if per == Per::All { "total".into() } else { per.to_string() };
    format!("the {kind} limit of {rate} in the rule {rule}")
}

pub fn senders(flood: &Flood) -> Option<&'static str> {
    Some(match flood.senders {
        Senders::Forged => "its sources look forged: most send one packet, so bans will not help",
        Senders::Spoofed => "it is forged in the names of known clients: do not ban them",
        Senders::Repeating => "its sources keep sending, as bots, reflectors or a crowd do",
        Senders::Known if flood.per.is_none() => "it comes from known sources",
        Senders::Known => "they do not look forged: raise the limit, or slow the busiest",
        Senders::Unclear => return None,
    })
}

/// Rounded down, so that 100% means all.
pub fn known_passing(share: f64) -> String {
    format!("{}% of known clients' traffic passes", (share * 100.0).floor())
}

fn victims(flood: &Flood) -> Option<String> {
    Some(match (flood.share, flood.known_passing) {
        (_, Some(share)) => known_passing(share),
        (None, None) => return None,
        _ if flood.is_queued => "only newcomers and senders over their share lose packets".into(),
        (Some(Share::Fair), None) => "no known client is sending".into(),
        _ if flood.could_be_fair => {
            "it is first come, so clients lose too: --share fair puts them first".into()
        }
        _ => "clients lose too: this kind of limit cannot be shared fairly".into(),
    })
}
