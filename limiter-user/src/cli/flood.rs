//! A flood in words.

use std::time::Duration;

use super::text;
use crate::{
    policy::{Per, Share},
    stats::{Flood, Senders},
};

/// The start of the line that says what marks a flood out.
pub const MARKS: &str = "mostly";

/// What it does, then who sends it and who suffers. With a short rule name, each fits 80 columns.
pub fn lines(flood: &Flood) -> Vec<String> {
    let limit = limit(flood.per, &flood.rate, &flood.direction.label(&flood.rule));
    let limit = if flood.is_overall { format!("{limit} (shared by all)") } else { limit };
    let lasted = flood.seconds.map(|seconds| Duration::from_secs((seconds.round() as u64).max(1)));
    if flood.ended {
        let after = lasted.map(|lasted| format!(" after {}", text::duration(lasted)));
        return vec![
            format!("the flood on {limit} has ended{}", after.unwrap_or_default()),
            format!("at its peak, {} were over the limit", text::rate(flood.peak, "pps")),
        ];
    }
    let cause = match flood.senders {
        Senders::Known => "known sources overrun",
        _ => "a flood drains",
    };
    let size = format!(
        "{} ({}) {} refused{}",
        text::rate(flood.refused_per_second.packets, "pps"),
        text::rate(flood.refused_per_second.bits, "bit/s"),
        if flood.dry_run { "would be" } else { "are" },
        lasted.map(|lasted| format!(", for {} now", text::duration(lasted))).unwrap_or_default(),
    );
    let marks = Some(flood.marks.to_string()).filter(|marks| !marks.is_empty());
    [format!("{cause} {limit}"), size]
        .into_iter()
        .chain(senders(flood.senders).map(String::from))
        .chain(marks.map(|marks| format!("{MARKS} {marks}")))
        .chain([victims(flood)])
        .collect()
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

fn senders(senders: Senders) -> Option<&'static str> {
    Some(match senders {
        Senders::Forged => "its sources look forged: most send one packet, so bans will not help",
        Senders::Impostors => "it is forged in the names of known clients: do not ban them",
        Senders::Repeating => "its sources keep sending, as bots, reflectors or a crowd do",
        Senders::Known => "they do not look forged: raise the limit, or slow the busiest",
        Senders::Unclear => return None,
    })
}

fn victims(flood: &Flood) -> String {
    match (flood.share, flood.known_passing) {
        // Rounded down, so that 100% means all.
        (_, Some(share)) => {
            format!("{}% of known clients' traffic passes", (share * 100.0).floor())
        }
        _ if flood.is_queued => "only newcomers and senders over their share lose packets".into(),
        (Share::Fair, None) => "no known client is sending".into(),
        _ if flood.could_be_fair => {
            "it is first come, so clients lose too: --share fair puts them first".into()
        }
        _ => "clients lose too: this kind of limit cannot be shared fairly".into(),
    }
}
