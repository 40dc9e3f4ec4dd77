//! `stats`.

use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use limiter_common::layout::counters::FIRST_DROP;

use super::{
    describe,
    text::{self, Report as _},
};
use crate::{
    attachment::{Attachment, PinRoot, Queue},
    policy::DEFAULT_RULE,
    reports::CountersReport,
    stats::{BanReport, Counts, Order, Report, SourceCounts, Traffic, reason_text},
};

#[derive(Args)]
pub struct Stats {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// How many sources to list
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Which sources come first
    #[arg(long, value_enum, default_value_t, ignore_case = true, value_name = "ORDER")]
    sort: Order,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let attachment = Attachment::open(root, &self.interface)?;
        attachment.lasting_damage()?.iter().for_each(text::warn);
        CountersReport::of(&attachment, self.top, self.sort)?.show(out, self.json)
    }
}

impl text::Report for CountersReport<'_> {
    fn print(&self, out: &mut dyn Write) -> Result<()> {
        let interface = self.interface.escape_debug();
        if self.dry_run {
            writeln!(out, "{interface} is in a dry run: what counts as dropped is let through.\n")?;
        }
        print(out, &self.traffic, self.queue)?;
        if self.has_customers {
            writeln!(out, "\nCustomers are counted by name: limiter usage {interface}")?;
        }
        Ok(print_bans(out, &self.bans, self.top)?)
    }
}

fn print_bans(out: &mut dyn Write, bans: &[BanReport], most: usize) -> io::Result<()> {
    if bans.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let rows = bans.iter().take(most).flat_map(BanReport::each);
    let rows = rows.map(|ban| [ban.source.to_string(), describe::ban_term(ban), ban.origin()]);
    text::table(out, ["BANNED", "TIME LEFT", ""], rows)?;
    match bans.len().saturating_sub(most) {
        0 => Ok(()),
        more => writeln!(out, "and {} more, which --top or --json shows", text::count(more as u64)),
    }
}

pub fn print(out: &mut dyn Write, report: &Report, queue: Option<Queue>) -> io::Result<()> {
    let row = |name: String, traffic: Traffic| {
        [name, text::count(traffic.packets), text::bytes(traffic.bytes)]
    };
    let mut rows = Vec::new();
    for (verdict, total, is_drop) in
        [("passed", report.counts.passed, false), ("dropped", report.counts.dropped, true)]
    {
        rows.push(row(verdict.into(), total));
        for (reason, traffic) in report.totals.reasons() {
            if traffic.packets > 0 && is_drop == (reason as u8 >= FIRST_DROP) {
                rows.push(row(format!("  {}", reason_text(reason).1), traffic));
            }
        }
    }
    text::table(out, ["TRAFFIC", "PACKETS", "BYTES"], rows)?;
    if let Some(delays) = describe::delays(report, queue) {
        writeln!(out, "\n{delays}")?;
    }
    if report.rules.len() > 1
        || report.rules.iter().any(|rule| rule.name != DEFAULT_RULE || rule.dry_run)
    {
        counts_table(out, "RULE", report.rules.iter().map(|rule| (rule.label(), rule.counts)))?;
    }
    if report.rules.iter().any(|rule| rule.dry_run) {
        writeln!(out, "A rule in a dry run shows what it would have done, which is in no total.")?;
    }
    sources_table(out, &report.sources)?;
    let would_lose = report.dry_run_sources.iter().map(|entry| (entry.to_string(), entry.counts));
    counts_table(out, "IN THE DRY RUN", would_lose)
}

/// Drops are shown in two parts once some source has lost packets that were not its doing.
fn sources_table(out: &mut dyn Write, sources: &[SourceCounts]) -> io::Result<()> {
    if sources.iter().all(|entry| entry.collateral_packets == 0) {
        let rows = sources.iter().map(|entry| (entry.to_string(), entry.counts));
        return counts_table(out, "SOURCE", rows);
    }
    writeln!(out)?;
    let rows = sources.iter().map(|entry| {
        let Counts { passed, dropped } = entry.counts;
        [
            entry.to_string(),
            text::count(passed.packets),
            text::bytes(passed.bytes),
            text::count(dropped.packets),
            text::bytes(dropped.bytes),
            text::count(entry.own_drops().packets),
            text::count(entry.collateral_packets),
        ]
    });
    text::table(out, ["SOURCE", "PASSED", "BYTES", "DROPPED", "BYTES", "OWN", "COLLATERAL"], rows)
}

/// Nothing, if there are no rows.
pub fn counts_table(
    out: &mut dyn Write,
    heading: &str,
    rows: impl ExactSizeIterator<Item = (String, Counts)>,
) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    writeln!(out)?;
    let rows = rows.map(|(name, Counts { passed, dropped })| {
        [
            name,
            text::count(passed.packets),
            text::bytes(passed.bytes),
            text::count(dropped.packets),
            text::bytes(dropped.bytes),
        ]
    });
    text::table(out, [heading, "PASSED", "BYTES", "DROPPED", "BYTES"], rows)
}
