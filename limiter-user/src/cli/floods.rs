//! `floods`.

use std::{
    io::Write,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use clap::Args;

use super::{
    flood,
    text::{self, Report},
};
use crate::{
    attachment::PinRoot,
    problem::Problem,
    reports::FloodsReport,
    stats::{Course, FloodRecord, Rates, Senders, Tally},
};

const PLOT_COLUMNS: usize = 60;
const PLOT_ROWS: usize = 8;

#[derive(Args)]
pub struct Floods {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Print a report of this one, to send to a provider
    id: Option<u64>,
    /// Where the records are [default: the attachment's, or else /var/lib/limiter]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Floods {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let found = FloodsReport::of(root, &self.interface, self.state_dir.as_deref(), self.id)?;
        for id in &found.damaged {
            text::warn(format_args!("the record of flood {id} is damaged"));
        }
        if let Some(id) = self.id.filter(|_| found.floods.is_empty()) {
            let name = self.interface.escape_debug();
            bail!(Problem::new(
                format!("{name} has no record of a flood {id}"),
                format!("`limiter floods {name}` lists those that are kept"),
            ));
        }
        found.show(out, self.json)
    }
}

impl Report for FloodsReport<'_> {
    fn print(&self, out: &mut dyn Write) -> Result<()> {
        match (&self.floods[..], self.id) {
            ([], _) => {
                writeln!(out, "No flood is on record in {:?}.", self.dir)?;
                Ok(writeln!(
                    out,
                    "`limiter serve` records them, and --state-dir names another directory."
                )?)
            }
            ([record], Some(_)) => report(out, self.interface, record),
            (records, _) => list(out, records),
        }
    }
}

/// What passed, and what was dropped.
fn fates(record: &FloodRecord) -> [Rates; 2] {
    match record.flood.dry_run {
        true => [record.passed.plus(record.refused), Rates::default()],
        false => [record.passed, record.refused],
    }
}

fn list(out: &mut dyn Write, records: &[FloodRecord]) -> Result<()> {
    let rows = records.iter().map(|record| {
        let [passed, dropped] = fates(record);
        let passed = passed.packets / passed.plus(dropped).packets.max(1.0);
        [
            record.id.to_string(),
            date(record.began_at),
            if record.ended_at.is_some() { lasted(record) } else { "goes on".into() },
            text::rate(record.peak.packets, "pps"),
            format!("{:.0}%", passed * 100.0),
            flood::traffic(&record.flood).into(),
        ]
    });
    Ok(text::table(out, ["ID", "BEGAN (UTC)", "LASTED", "PEAK", "PASSED", ""], rows)?)
}

fn report(out: &mut dyn Write, interface: &str, record: &FloodRecord) -> Result<()> {
    let flood = &record.flood;
    writeln!(
        out,
        "Flood {} on {}: {}\n",
        record.id,
        interface.escape_debug(),
        flood::traffic(flood)
    )?;
    text::field(out, "began", format!("{} UTC", date(record.began_at)))?;
    let end = record.ended_at.map(|end| format!("{} UTC, after {}", date(end), lasted(record)));
    text::field(out, "ended", end.unwrap_or("not yet".into()))?;
    text::field(out, "peak", flood::size(record.peak))?;
    let signature = Some(flood.signature.to_string()).filter(|signature| !signature.is_empty());
    text::field(out, "packets", signature.unwrap_or("of no one kind".into()))?;
    print_addresses(out, "to", &record.top_destinations, record.samples)?;
    text::field(out, "senders", flood::senders(flood).unwrap_or("too few were sampled to tell"))?;
    // To name a forged address would be to accuse its owner.
    if !matches!(flood.senders, Senders::Forged | Senders::Spoofed) {
        print_addresses(out, "from", &record.top_sources, record.samples)?;
    }
    let [passed, dropped] = fates(record);
    text::field(out, "passed", amount(passed))?;
    text::field(
        out,
        "dropped",
        if flood.dry_run { "nothing, in a dry run".into() } else { amount(dropped) },
    )?;
    text::field(out, "at peak", flood::handling(flood))?;
    let clients = record.least_known_passing.map(|share| {
        format!("known clients lost {:.0}% in the worst second", ((1.0 - share) * 100.0).ceil())
    });
    text::field(out, "clients", clients.unwrap_or("no known client was sending".into()))?;
    if let Some(path) = &record.capture {
        text::field(out, "capture", format!("{path:?}"))?;
    }
    writeln!(out)?;
    plot(out, &record.course)
}

fn print_addresses(out: &mut dyn Write, name: &str, tallies: &[Tally], samples: u64) -> Result<()> {
    let lines = tallies.iter().map(|tally| {
        let share = tally.samples as f64 * 100.0 / samples.max(1) as f64;
        format!("{} ({share:.1}%)", tally.address)
    });
    Ok(text::field_lines(out, name, lines)?)
}

/// In plain ASCII, which survives any ticket system.
fn plot(out: &mut dyn Write, course: &Course) -> Result<()> {
    let count = course.points.len();
    let sum = |point: &[f64; 2]| point[0] + point[1];
    let highest = course.points.iter().map(sum).fold(1.0, f64::max);
    let column = |at: usize| {
        let first = at * count / PLOT_COLUMNS;
        let last = ((at + 1) * count).div_ceil(PLOT_COLUMNS);
        let most = course.points[first..last].iter().max_by(|a, b| sum(a).total_cmp(&sum(b)));
        let rows = |rate: f64| rate / highest * PLOT_ROWS as f64;
        most.map_or([0.0; 2], |point| {
            let height = rows(sum(point)).ceil();
            [height - rows(point[1]).ceil(), height]
        })
    };
    for row in (0..PLOT_ROWS).rev() {
        let mark = |[passed, all]: [f64; 2]| match row as f64 {
            height if height < passed => 'o',
            height if height < all => '#',
            _ => ' ',
        };
        let label = if row == PLOT_ROWS - 1 { text::rate(highest, "pps") } else { String::new() };
        let cells: String = (0..PLOT_COLUMNS).map(column).map(mark).collect();
        writeln!(out, "{label:>11} |{}", cells.trim_end())?;
    }
    let end = text::duration(Duration::from_secs(course.step_seconds.saturating_mul(count as u64)));
    writeln!(out, "{:>11} +{}", 0, "-".repeat(PLOT_COLUMNS))?;
    Ok(writeln!(out, "{:13}{:<40}{:>20}", "", "o passed, # dropped", end.to_string())?)
}

fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', "")
}

fn lasted(record: &FloodRecord) -> String {
    text::duration(record.duration().max(Duration::from_secs(1))).to_string()
}

fn amount(sum: Rates) -> String {
    format!(
        "about {} packets, {}",
        text::short(sum.packets.round()),
        text::bytes((sum.bits / 8.0) as u64)
    )
}
