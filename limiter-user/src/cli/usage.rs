//! `usage`.

use std::{
    collections::HashSet,
    io::{self, BufWriter, Write},
};

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Value, json};

use super::text;
use crate::{
    attachment::{Attachment, Part, PinRoot},
    counters::UsageByName,
    policy::{Customer, Policy, Rate, UNLISTED},
    problem::Problem,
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

/// One that has left has only its name, and so have the unlisted.
struct Row<'a> {
    name: &'a str,
    customer: Option<Customer<'a>>,
    usage: stats::Usage,
}

impl Usage {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let attachment = Attachment::open(root, &self.interface)?;
        let (interface, policy) = (&attachment.interface, attachment.state.policy());
        if policy.customers.is_none() && !self.all {
            bail!(Problem::new(
                format!("the policy of {interface} has no customers"),
                format!(
                    "name their file with `customers`, add --all for those who have left, or see each source with `limiter stats {interface}`"
                ),
            ));
        }
        attachment.lasting_damage()?.iter().for_each(text::warn);
        let reading = attachment.state.read_usage()?;
        attachment.state.usage_dir()?.lost_usage().iter().for_each(text::warn);
        if let Err(error) = &reading.saved {
            text::warn(Part::Usage.not_saved(error));
        }
        let (mut rows, mut out) = (self.rows(policy, &reading.usage)?, BufWriter::new(out));
        let unlisted = Row { name: UNLISTED, customer: None, usage: reading.usage.of(UNLISTED) };
        if self.json {
            // Row by row, as a quarter of a million would take a gigabyte as one value.
            let each = rows.iter().map(Row::as_json);
            let (interface, unlisted) = (json!(interface.name), json!(unlisted.usage));
            write!(out, "{{\"interface\":{interface},\"unlisted\":{unlisted},\"customers\":[")?;
            for (index, row) in each.enumerate() {
                write!(out, "{}{row}", if index == 0 { "" } else { "," })?;
            }
            writeln!(out, "]}}")?;
            return Ok(out.flush()?);
        }
        if self.name.is_none() && unlisted.usage != stats::Usage::default() {
            rows.push(unlisted);
        }
        if self.csv {
            out.write_all(&as_csv(&rows)?)?;
        } else {
            print_table(&mut out, &rows)?;
        }
        Ok(out.flush()?)
    }

    fn rows<'a>(
        &self,
        policy: &'a Policy,
        usage: &'a UsageByName,
    ) -> Result<Vec<Row<'a>>, Problem> {
        let row = |name, customer| Row { name, customer, usage: usage.of(name) };
        if let Some(name) = &self.name {
            let departed = usage.0.get_key_value(name).map(|(name, _)| row(name, None));
            let present = policy.customer_named(name).map(|its| row(its.name, Some(its)));
            return Ok(vec![present.or_else(|problem| departed.ok_or(problem))?]);
        }
        let mut rows: Vec<_> =
            policy.each_customer().map(|customer| row(customer.name, Some(customer))).collect();
        if self.all {
            let present: HashSet<_> = rows.iter().map(|row| row.name).collect();
            let departed = usage
                .0
                .keys()
                .map(String::as_str)
                .filter(|name| !present.contains(name) && *name != UNLISTED);
            rows.extend(departed.map(|name| row(name, None)));
        }
        Ok(rows)
    }
}

impl Row<'_> {
    fn as_json(&self) -> Value {
        let Some(customer) = &self.customer else {
            let way = |Counts { passed, dropped }| json!({ "rate": null, "passed": passed, "dropped": dropped });
            let (down, up) = (way(self.usage.down), way(self.usage.up));
            return json!({ "name": self.name, "addresses": [], "down": down, "up": up, "has_left": true });
        };
        as_json(customer, self.usage)
    }
}

pub fn as_json(customer: &Customer, usage: stats::Usage) -> Value {
    let way = |rate: &Rate, Counts { passed, dropped }| json!({ "rate": rate.to_string(), "passed": passed, "dropped": dropped });
    json!({
        "name": customer.name,
        "parent": customer.parent.map(|(_, name)| name),
        "addresses": customer.prefixes().collect::<Vec<_>>(),
        "down": way(customer.down, usage.down),
        "up": way(customer.up, usage.up),
    })
}

fn print_table(out: &mut dyn Write, rows: &[Row]) -> io::Result<()> {
    let rows = rows.iter().map(|Row { name, customer, usage }| {
        let (down, up) = (usage.down.passed, usage.up.passed);
        [
            if customer.is_some() || *name == UNLISTED {
                name.to_string()
            } else {
                format!("{name} (left)")
            },
            text::bytes(down.bytes),
            text::count(down.packets),
            text::bytes(up.bytes),
            text::count(up.packets),
            text::count(usage.both_ways().dropped.packets),
        ]
    });
    text::table(out, ["CUSTOMER", "DOWN", "PACKETS", "UP", "PACKETS", "DROPPED"], rows)
}

fn as_csv(rows: &[Row]) -> Result<Vec<u8>> {
    // A name in quotes stays one cell where the spreadsheet splits at semicolons.
    let mut csv =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    let columns = ["bytes", "packets", "dropped_bytes", "dropped_packets"];
    let heading = ["down", "up"].map(|way| columns.map(|column| format!("{way}_{column}")));
    csv.write_record(["name".into()].iter().chain(heading.as_flattened()))?;
    for Row { name, usage, .. } in rows {
        let figures = [usage.down, usage.up].map(|Counts { passed, dropped }| {
            [passed.bytes, passed.packets, dropped.bytes, dropped.packets]
                .map(|its| its.to_string())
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
        .is_ok_and(|its| its.is_finite() && (its.to_string() != name || name.len() > 15));
    let needs_apostrophe = is_rewritten || name.starts_with(['=', '+', '-', '@', '\'']);
    if needs_apostrophe { format!("'{name}") } else { name.into() }
}

#[test]
fn only_a_name_that_a_spreadsheet_would_change_gets_an_apostrophe() {
    let names = ["007", "1e5", "=1", "1042", "Nan"].map(as_text);
    assert_eq!(names, ["'007", "'1e5", "'=1", "1042", "Nan"]);
}
