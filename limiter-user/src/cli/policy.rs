//! `check` and `apply`.

use std::{collections::BTreeSet, io::Write, path::PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::{
    attach, describe,
    flags::read_policy,
    policy_json, text,
    trial::{time_left, trial_length},
};
use crate::{
    attachment::{Attachment, Change, Editor, PinRoot},
    lockout,
    plan::warnings,
    policy::{Leniency, List, MeterKind, Period, Policy, PolicyFile, Provenance},
    problem::Problem,
};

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
        let policy = read_policy(&self.file, Leniency::NONE)?;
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
        let is_empty_now = |list: &List| {
            let attachment = Attachment::open(root, &self.interface);
            attachment.is_ok_and(|attachment| {
                attachment.state.policy().list_like(list).is_some_and(List::is_empty)
            })
        };
        let may_be_empty = |list: &List| self.force || is_empty_now(list);
        let policy =
            read_policy(&self.file, Leniency { may_be_empty: &may_be_empty, ..Leniency::NONE })?;
        if self.preview {
            return self.print_preview(out, &Attachment::open(root, &self.interface)?, &policy);
        }
        let mut editor = Editor::open(root, &self.interface)?;
        self.check_lockout(&editor.attachment, &policy)?;
        let changes = policy.changes_from(editor.attachment.state.policy());
        let provenance = Some(Provenance::of_file(&self.file, &policy));
        attach::apply(&mut editor, Change { provenance, trial, ..policy.into() })?;
        let attachment = editor.finish();
        text::report(|| self.print(out, &attachment, &changes))
    }

    fn print(
        &self,
        out: &mut dyn Write,
        attachment: &Attachment,
        changes: &[String],
    ) -> Result<()> {
        let Attachment { interface, state, .. } = attachment;
        match changes.is_empty() {
            true => writeln!(out, "Applied to {interface}. Nothing has changed.")?,
            false => writeln!(out, "Applied to {interface}:\n  {}", changes.join("\n  "))?,
        }
        if let Some(period) = self.confirm_within.map(|asked| time_left(state, asked)) {
            writeln!(
                out,
                "The old policy returns in {period}, unless you run: limiter confirm {interface}"
            )?;
            writeln!(out, "To bring it back now, run: limiter revert {interface}")?;
        }
        Ok(())
    }

    fn check_lockout(&self, attachment: &Attachment, policy: &Policy) -> Result<()> {
        if self.force { Ok(()) } else { lockout::check_change(&attachment.state, policy) }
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
        self.check_lockout(attachment, policy)?;
        attachment.refuse_during_trial()?;
        Ok(printed?)
    }
}
