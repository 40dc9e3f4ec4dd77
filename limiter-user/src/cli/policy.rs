//! `check`, `apply` and `confirm`.

use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{attach, describe, policy_json, text, warnings};
use crate::{
    attachment::{Attachment, Change, Editor, PinRoot},
    lockout,
    policy::{LastGood, MeterKind, Period, Policy, PolicyFile},
    problem::Problem,
};

/// Reads a policy file, and gives its warnings.
pub fn read(path: &Path) -> Result<Policy> {
    read_or(path, &|_| None)
}

/// The same, where `last_good` may stand in for a list that cannot be used.
pub fn read_or(path: &Path, last_good: LastGood) -> Result<Policy> {
    let file = PolicyFile::read_or(path, last_good)?;
    warnings::of_file(&file).iter().for_each(text::warn);
    Ok(file.policy)
}

/// What `--confirm-within` asks for.
pub fn trial_length(given: Option<Period>) -> Result<Option<Duration>, Problem> {
    match given.map(|period| period.0) {
        Some(length) if length < Duration::from_secs(1) => Err(Problem::new(
            "nobody can confirm in under a second",
            "give --confirm-within 1s or more",
        )
        .usage()),
        length => Ok(length),
    }
}

#[derive(Args)]
pub struct Check {
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        if self.json {
            let read = PolicyFile::read(&self.file);
            let printed = text::json(out, &check_json(&read));
            // The exit status has to tell the truth even if nobody reads the output.
            return read.map_err(Into::into).and(printed);
        }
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

fn check_json(read: &Result<PolicyFile, Problem>) -> Value {
    // Below its first line, a cause only quotes the file.
    let told = |problem: &Problem| json!({ "cause": problem.cause.lines().next(), "remedy": problem.remedy });
    match read {
        Ok(file) => {
            let warnings: Vec<_> = warnings::of_file(file).iter().map(told).collect();
            policy_json::between(
                json!({ "valid": true }),
                &file.policy,
                json!({ "warnings": warnings }),
            )
        }
        Err(problem) => json!({ "valid": false, "error": told(problem) }),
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
    /// Print the changes and make none; fails if they would be refused
    #[arg(long)]
    preview: bool,
}

impl Apply {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let trial = trial_length(self.confirm_within)?;
        let policy = read(&self.file)?;
        if self.preview {
            return self.print_preview(out, &Attachment::open(root, &self.interface)?, &policy);
        }
        let mut editor = Editor::open(root, &self.interface)?;
        self.check_change(&editor.attachment, &policy)?;
        let changes = policy.changes_from(editor.attachment.state.policy());
        attach::apply(&mut editor, Change { trial, ..policy.into() })?;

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

    fn check_change(&self, attachment: &Attachment, policy: &Policy) -> Result<()> {
        if !self.force {
            lockout::check_change(&attachment.state, policy)?;
        }
        attachment.refuse_during_trial()
    }

    fn print_preview(
        &self,
        out: &mut dyn Write,
        attachment: &Attachment,
        policy: &Policy,
    ) -> Result<()> {
        let interface = &attachment.interface;
        let printed = match &policy.changes_from(attachment.state.policy())[..] {
            [] => writeln!(out, "This would change nothing on {interface}."),
            changes => writeln!(
                out,
                "This would change {interface}:\n  {}\nNothing was applied.",
                changes.join("\n  ")
            ),
        };
        self.check_change(attachment, policy)?;
        Ok(printed?)
    }
}

#[derive(Args)]
pub struct Confirm {
    #[arg(value_name = "IFACE")]
    interface: String,
}

impl Confirm {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let editor = Editor::confirm(root, &self.interface)?;
        editor.save_lists().err().iter().for_each(text::warn);
        Ok(writeln!(out, "Confirmed. The new policy stays on {}.", editor.attachment.interface)?)
    }
}
