//! `check` and `apply`.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use clap::Args;

use super::{
    describe,
    text::{self, Report},
    trial::{time_left, trial_length},
};
use crate::{
    attachment::{Attachment, PinRoot},
    operations::change::{self, Changed},
    plan::warnings,
    policy::{MeterKind, Period, Policy, PolicyFile},
    reports::CheckReport,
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
        let read = PolicyFile::read(&self.file);
        let printed = CheckReport::of(&read).show(out, self.json);
        // The exit status has to tell the truth even if nobody reads the output.
        read.map_err(Into::into).and(printed)
    }
}

impl Report for CheckReport<'_> {
    fn print(&self, out: &mut dyn Write) -> Result<()> {
        let Some(policy) = self.policy.as_ref().map(|report| report.0) else { return Ok(()) };
        self.warnings.iter().flatten().for_each(|warning| text::warn(&warning.0));
        writeln!(out, "The policy is valid.")?;
        describe::policy(out, policy)?;
        let meters: BTreeSet<_> = policy.limits().map(|limit| limit.meter.kind()).collect();
        for meter in meters.into_iter().filter(|meter| *meter != MeterKind::TokenBucket) {
            let note = format!("in a cluster, the meter {meter} stays local to each node");
            text::field(out, "note", note)?;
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
    /// Print the changes and make none; fails if they would be refused
    #[arg(long)]
    preview: bool,
}

impl Apply {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let apply = change::Apply {
            root,
            interface: &self.interface,
            file: &self.file,
            trial: trial_length(self.confirm_within)?,
            is_forced: self.force,
        };
        let file = apply.read()?;
        warnings::of_file(&file).iter().for_each(text::warn);
        if self.preview {
            let attachment = Attachment::open(root, &self.interface)?;
            let printed = print_preview(out, &attachment, &file.policy);
            // The exit status has to tell the truth even if nobody reads the output.
            apply.check(&attachment, &file.policy)?;
            return Ok(printed?);
        }
        let changed = apply.run(file.policy)?;
        changed.warnings.iter().for_each(text::warn);
        text::report(|| self.print(out, &changed))
    }

    fn print(&self, out: &mut dyn Write, changed: &Changed) -> Result<()> {
        let Attachment { interface, state, .. } = &changed.attachment;
        match &changed.differences()[..] {
            [] => writeln!(out, "Applied to {interface}. Nothing has changed.")?,
            lines => writeln!(out, "Applied to {interface}:\n  {}", lines.join("\n  "))?,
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
}

fn print_preview(out: &mut dyn Write, attachment: &Attachment, policy: &Policy) -> io::Result<()> {
    let interface = &attachment.interface;
    match &policy.changes_from(attachment.state.policy())[..] {
        [] => writeln!(out, "This would change nothing on {interface}."),
        lines => writeln!(
            out,
            "This would change {interface}:\n  {}\nNothing was applied.",
            lines.join("\n  ")
        ),
    }
}
