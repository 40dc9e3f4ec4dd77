//! `check`, `apply` and `confirm`.

use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Args;

use super::{describe, text};
use crate::{
    kernel::{Change, Editor, PinRoot},
    lockout,
    plan::Fields,
    policy::{Direction, MeterKind, Period, Policy, PolicyFile, some_of},
    problem::Problem,
};

/// Reads a policy file, and warns of rules that can never match.
pub fn read(path: &Path) -> Result<Policy> {
    let file = PolicyFile::read(path)?;
    Direction::WAYS.into_iter().for_each(|way| warn_of_unreachable(&file, way));
    Ok(file.policy)
}

fn warn_of_unreachable(file: &PolicyFile, way: Direction) {
    let policy = file.policy.facing(way);
    let rules = &policy.rules;
    let unreachable =
        if rules.is_empty() { Vec::new() } else { Fields::new(&policy).unreachable() };
    for (index, takers) in unreachable {
        let takers: Vec<_> = (0..index)
            .filter(|earlier| takers >> earlier & 1 == 1)
            .map(|earlier| format!("{:?}", rules[earlier].name))
            .collect();
        let why = match takers.is_empty() {
            true => {
                "its conditions contradict each other, or the lists cover all its sources".into()
            }
            false => format!("its packets all go to {}; move it up", some_of(&takers, " or ")),
        };
        let name = &rules[index].name;
        let (position, name) = (file.position_of_rule(name), way.label(name));
        text::warn(format_args!("{position}: the rule {name:?} can never match: {why}"));
    }
}

#[derive(Args)]
pub struct Check {
    file: PathBuf,
}

impl Check {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let policy = read(&self.file)?;
        writeln!(out, "The policy is valid.")?;
        describe::policy(out, &policy)?;
        let meters: BTreeSet<_> = policy
            .limits()
            .map(|limit| limit.meter.kind())
            .filter(|meter| *meter != MeterKind::TokenBucket)
            .collect();
        for meter in meters {
            text::field(
                out,
                "note",
                format!("in a cluster, the meter {meter} stays local to each node"),
            )?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Apply {
    #[arg(value_name = "IFACE")]
    interface: String,
    file: PathBuf,
    /// Bring the old policy back after this long, unless `limiter confirm` is run
    #[arg(long, value_name = "TIME")]
    confirm_within: Option<Period>,
    /// Apply it even if it cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
}

impl Apply {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        if self.confirm_within.is_some_and(|period| period.0 < Duration::from_secs(1)) {
            bail!(
                Problem::new(
                    "nobody can confirm in under a second",
                    "give --confirm-within 1s or more"
                )
                .usage()
            );
        }
        let policy = read(&self.file)?;
        let mut editor = Editor::open(root, &self.interface)?;
        if !self.force {
            lockout::check_change(&editor.attachment.state, &policy)?;
        }
        let changes = policy.changes_from(editor.attachment.state.policy());
        editor
            .apply(Change { trial: self.confirm_within.map(|period| period.0), ..policy.into() })?;

        let interface = editor.attachment.interface.clone();
        drop(editor);
        match changes.is_empty() {
            true => writeln!(out, "Applied to {interface}. Nothing has changed.")?,
            false => writeln!(out, "Applied to {interface}:\n  {}", changes.join("\n  "))?,
        }
        if let Some(period) = self.confirm_within {
            writeln!(
                out,
                "The old policy returns in {period}, unless you run: limiter confirm {interface}"
            )?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Confirm {
    #[arg(value_name = "IFACE")]
    interface: String,
}

impl Confirm {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let mut editor = Editor::open(root, &self.interface)?;
        editor.confirm()?;
        Ok(writeln!(out, "Confirmed. The new policy stays on {}.", editor.attachment.interface)?)
    }
}
