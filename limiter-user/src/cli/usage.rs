//! `usage`.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use super::text::{self, Report};
use crate::{
    attachment::{Attachment, PinRoot},
    policy::UNLISTED,
    reports::{CustomerUsage, UsageReport},
    stats::{self, Counts},
};

#[derive(Args)]
pub struct Usage {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Only this customer
    name: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Also list the customers who have left
    #[arg(long)]
    all: bool,
}

impl Usage {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let attachment = Attachment::open(root, &self.interface)?;
        let report = UsageReport::of(&attachment, self.name.as_deref(), self.all)?;
        report.warnings.iter().for_each(text::warn);
        match self.csv {
            true => Ok(out.write_all(&as_csv(&report)?)?),
            false => report.show(out, self.json),
        }
    }
}

/// Each one's name, whether it has left, and its usage. The unlisted come last, if they have sent anything.
fn rows<'a>(report: &'a UsageReport) -> impl Iterator<Item = (&'a str, bool, stats::Usage)> {
    let has_unlisted = !report.is_of_one_customer && report.unlisted != stats::Usage::default();
    let customers = report.customers.iter();
    customers
        .map(|CustomerUsage { name, customer, usage }| (name.as_str(), customer.is_none(), *usage))
        .chain(has_unlisted.then_some((UNLISTED, false, report.unlisted)))
}

impl Report for UsageReport<'_> {
    fn print(&self, out: &mut dyn Write) -> Result<()> {
        let rows = rows(self).map(|(name, has_left, usage)| {
            let down = usage.down.passed;
            let up = usage.up.passed;
            [
                if has_left { format!("{name} (left)") } else { name.into() },
                text::bytes(down.bytes),
                text::count(down.packets),
                text::bytes(up.bytes),
                text::count(up.packets),
                text::count(usage.both_ways().dropped.packets),
            ]
        });
        Ok(text::table(out, ["CUSTOMER", "DOWN", "PACKETS", "UP", "PACKETS", "DROPPED"], rows)?)
    }
}

fn as_csv(report: &UsageReport) -> Result<Vec<u8>> {
    // A name in quotes stays one cell where the spreadsheet splits at semicolons.
    let mut csv =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    let columns = ["bytes", "packets", "dropped_bytes", "dropped_packets"];
    let heading = ["down", "up"].map(|way| columns.map(|column| format!("{way}_{column}")));
    csv.write_record(["name".into()].iter().chain(heading.as_flattened()))?;
    for (name, _, usage) in rows(report) {
        let figures = [usage.down, usage.up].map(|Counts { passed, dropped }| {
            [passed.bytes, passed.packets, dropped.bytes, dropped.packets]
                .map(|figure| figure.to_string())
        });
        csv.write_record([as_text(name)].iter().chain(figures.as_flattened()))?;
    }
    Ok(csv.into_inner()?)
}

/// A spreadsheet runs a cell that starts like a formula, and rewrites a number such as `007`, unless an
/// apostrophe comes first.
fn as_text(name: &str) -> String {
    let is_rewritten = name
        .parse::<f64>()
        .is_ok_and(|number| number.is_finite() && (number.to_string() != name || name.len() > 15));
    let needs_apostrophe = is_rewritten || name.starts_with(['=', '+', '-', '@', '\'']);
    if needs_apostrophe { format!("'{name}") } else { name.into() }
}

#[test]
fn only_a_name_that_a_spreadsheet_would_change_gets_an_apostrophe() {
    let names = ["007", "1e5", "=1", "1042", "Nan"].map(as_text);
    assert_eq!(names, ["'007", "'1e5", "'=1", "1042", "Nan"]);
}
