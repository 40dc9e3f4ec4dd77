//! What `replay --suggest` prints for people.

use std::{
    io::{self, Write},
    time::Duration,
};

use super::flaws::{extent, print_undecided};
use crate::{
    cli::text,
    policy::{Meter, Per, Unit},
    replay::{LimitProposals, Proposal, Proposals, Suggestions, Summary},
    stats::Traffic,
};

/// A shorter capture says little of what sources sustain.
pub const SHORTEST_USEFUL: Duration = Duration::from_secs(60);

pub fn print_flags(out: &mut dyn Write, found: &Suggestions) -> io::Result<()> {
    let sources = text::count_of(found.sources as u64, "source");
    writeln!(out, "Read {}, from {sources}.", extent(&found.capture))?;
    print_busiest(out, found.busiest_second)?;
    for of_unit in found.suggestions.chunk_by(|a, b| a.unit == b.unit) {
        let unit = if of_unit[0].unit == Unit::Bytes { "BYTES" } else { "PACKETS" };
        writeln!(out, "\nSOURCES THAT LOSE NOTHING  A LIMIT IN {unit}")?;
        for suggestion in of_unit {
            let share = share(suggestion.percent, suggestion.sources_limited);
            writeln!(out, "{share:<27}{}", suggestion.flags)?;
        }
    }
    print_advice(out, &found.capture)
}

pub fn print_limits(out: &mut dyn Write, found: &Proposals) -> io::Result<()> {
    writeln!(out, "Read {}.", extent(&found.capture))?;
    print_undecided(out, &found.undecided)?;
    print_busiest(out, found.busiest_second)?;
    for limit in &found.limits {
        print_limit(out, limit, &found.capture)?;
    }
    print_advice(out, &found.capture)
}

fn print_limit(out: &mut dyn Write, limit: &LimitProposals, capture: &Summary) -> io::Result<()> {
    let owner = limit.rule.as_ref().map_or("Over all rules".into(), |name| format!("Rule {name}"));
    writeln!(out, "\n{owner}, limit {}, now {}", limit.index + 1, limit.current)?;
    if limit.buckets == 0 {
        return writeln!(out, "  No packet of the capture was counted against it.");
    }
    let buckets = text::count_of(limit.buckets as u64, &limit.per.to_string());
    let spared: Vec<_> = (limit.suggestions.iter())
        .map(|proposal| match limit.per {
            Per::All => "fits all traffic".into(),
            _ if proposal.buckets_limited == 0 => format!("fits {buckets}"),
            _ => format!("fits {}", share(proposal.percent, proposal.buckets_limited)),
        })
        .collect();
    let width = spared.iter().map(String::len).max().unwrap_or(0);
    for (spared, proposal) in spared.iter().zip(&limit.suggestions) {
        writeln!(out, "  {spared:<width$}  {}", keys(proposal))?;
    }
    let window = match limit.current.meter {
        Meter::SlidingWindow { length, .. } => Some(length),
        _ => None,
    };
    if limit.suggestions.first().is_none_or(|first| first.buckets_limited > 0) {
        let remedy = if window.is_some() { "Use the meter token-bucket" } else { "Lower its cost" };
        writeln!(out, "  No numbers that this limit can hold fit all of the traffic. {remedy}.")?;
    }
    if window.is_some_and(|length| length > capture.duration) {
        writeln!(out, "  The capture is shorter than the window, so a whole one would hold more.")?;
    }
    Ok(())
}

fn keys(proposal: &Proposal) -> String {
    let keys = [
        Some(format!("rate = \"{}\"", proposal.rate)),
        proposal.capacity.map(|capacity| format!("capacity = {capacity}")),
        proposal.peak_rate.as_ref().map(|rate| format!("peak_rate = \"{rate}\"")),
        proposal.peak_capacity.map(|capacity| format!("peak_capacity = {capacity}")),
    ];
    keys.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

fn share(percent: f64, limited: usize) -> String {
    match limited {
        0 => format!("{percent}%"),
        _ => format!("{percent}% (all but {})", text::count(limited as u64)),
    }
}

fn print_busiest(out: &mut dyn Write, most: Traffic) -> io::Result<()> {
    let packets = text::count_of(most.packets, "packet");
    let bytes = text::bytes(most.bytes);
    writeln!(out, "At most {packets} and {bytes} would have met a limit in one second.")
}

fn print_advice(out: &mut dyn Write, capture: &Summary) -> io::Result<()> {
    writeln!(
        out,
        "\nThese fit the capture closely. Leave room for a busier day, and start with --dry-run."
    )?;
    if capture.duration < SHORTEST_USEFUL {
        writeln!(out, "A capture of several minutes at a busy hour would be a better guide.")?;
    }
    Ok(())
}
