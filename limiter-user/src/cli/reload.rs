//! `reload`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::text;
use crate::{
    attachment::PinRoot,
    operations::reload::{Reloaded, reload},
    policy::{CustomerChanges, List},
};

#[derive(Args)]
pub struct Reload {
    /// One interface, or several with commas between them
    #[arg(value_name = "IFACE")]
    interfaces: String,
    /// Take a list even if it has shrunk or emptied, or cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
}

impl Reload {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let each = reload(root, &self.interfaces, self.force)?;
        each.iter().flat_map(|reloaded| &reloaded.warnings).for_each(text::warn);
        text::report(|| each.iter().try_for_each(|reloaded| print(out, reloaded)))?;
        let mut failures: Vec<_> =
            each.into_iter().flat_map(|reloaded| reloaded.failures).collect();
        let Some(last) = failures.pop() else { return Ok(()) };
        failures.iter().for_each(text::warn);
        bail!(last)
    }
}

fn print(out: &mut dyn Write, Reloaded { interface, lists, .. }: &Reloaded) -> Result<()> {
    if lists.is_empty() {
        return Ok(writeln!(out, "The policy of {interface} names no list.")?);
    }
    writeln!(out, "Reloaded the lists of {interface}:")?;
    for (was, now) in lists {
        writeln!(out, "  {}", outcome(was, now))?;
        outcome_for_nodes((was, now)).iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(())
}

fn outcome_for_customers(was: &List, now: &List) -> String {
    let CustomerChanges { added, changed, removed } =
        CustomerChanges::between(Some(was), Some(now));
    let change = summary(now, [added, changed, removed]);
    format!(
        "{now}: {change}; {} in force",
        text::count_of(now.customers().count() as u64, "customer")
    )
}

fn outcome_for_nodes((was, now): (&List, &List)) -> Option<String> {
    let path = now.network_path.as_ref()?.to_string_lossy().escape_debug().to_string();
    let change = summary(now, now.network.changes_from(&was.network).map(|(_, names)| names));
    Some(format!(
        "  {path}: {change}; {} in force",
        text::count_of(now.network.nodes.len() as u64, "node")
    ))
}

/// Of the names that were added, changed and removed.
fn summary(list: &List, names: [Vec<&str>; 3]) -> String {
    match names.map(|names| text::count(names.len() as u64)) {
        _ if list.stale.is_some() => "kept as it was".into(),
        counts if counts == ["0"; 3] => "unchanged".into(),
        [added, changed, removed] => format!("{added} added, {changed} changed, {removed} removed"),
    }
}

fn outcome(was: &List, now: &List) -> String {
    if now.rows.is_some() {
        return outcome_for_customers(was, now);
    }
    let change = match now.added_and_removed_since(was) {
        _ if now.stale.is_some() => "kept as it was".into(),
        (0, 0) => "unchanged".into(),
        (added, gone) => format!("{} added, {} removed", text::count(added), text::count(gone)),
    };
    format!("{}: {change}; {} in force", now.in_words(), text::count(now.entries().len() as u64))
}
