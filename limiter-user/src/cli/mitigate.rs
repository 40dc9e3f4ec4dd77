//! `mitigate`.

use std::io::Write;

use anyhow::Result;
use clap::Args;

use super::{flood, text, trial::trial_length};
use crate::{
    attachment::{Attachment, PinRoot},
    operations::mitigate::{USUAL_TRIAL, find_flood, mitigate},
    policy::Period,
};

#[derive(Args)]
pub struct Mitigate {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// The rule comes undone after this long, unless `limiter confirm` is run
    #[arg(long, value_name = "TIME", default_value_t = Period(USUAL_TRIAL))]
    confirm_within: Period,
    /// Keep the rule, with no trial
    #[arg(long, conflicts_with = "confirm_within")]
    keep: bool,
    /// Only print the rule, for a policy file
    #[arg(long, conflicts_with_all = ["keep", "confirm_within"])]
    print: bool,
    /// Add it even if it cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
}

impl Mitigate {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let period = Some(self.confirm_within).filter(|_| !self.keep);
        let trial = trial_length(period)?;
        let attachment = Attachment::open(root, &self.interface)?;
        let flood = find_flood(&attachment)?;
        if self.print {
            return Ok(writeln!(
                out,
                "[[rule]]\n{}",
                flood.offered_rule(attachment.state.policy())
            )?);
        }
        let changed = mitigate(root, &self.interface, &flood, trial, self.force)?;
        changed.warnings.iter().for_each(text::warn);
        let Attachment { interface, state, .. } = &changed.attachment;
        let rule = &state.policy().rules[0];
        let verb =
            if state.policy().dry_run { "would, but for the dry run, drop" } else { "now drops" };
        text::report(|| {
            writeln!(
                out,
                "The rule {} {verb} the flood of {}:",
                rule.name,
                flood::traffic(&flood)
            )?;
            writeln!(out, "  {}", rule.conditions())?;
            if let Some(period) = period {
                writeln!(
                    out,
                    "It comes undone in {period}, unless you run: limiter confirm {interface}"
                )?;
            }
            Ok(())
        })
    }
}
