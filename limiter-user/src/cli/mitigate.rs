//! `mitigate`.

use std::{io::Write, time::Duration};

use anyhow::{Result, bail};
use clap::Args;

use super::{flood, text, trial::trial_length};
use crate::{
    attachment::{Attachment, Change, Editor, PinRoot},
    kernel::now,
    lockout,
    policy::Period,
    problem::Problem,
    stats::{Flood, FloodTracker},
};

/// Long enough for a limit's counters to show a flood.
const LOOK: Duration = Duration::from_millis(100);

const USUAL_TRIAL: &str = "60s";

#[derive(Args)]
pub struct Mitigate {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// The rule comes undone after this long, unless `limiter confirm` is run
    #[arg(long, value_name = "TIME", default_value = USUAL_TRIAL)]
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
    pub fn on_trial(interface: String) -> Self {
        let confirm_within = USUAL_TRIAL.parse().expect("a valid time");
        Self { interface, confirm_within, keep: false, print: false, force: false }
    }

    /// Gives its warnings.
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<Vec<String>> {
        let Attachment { interface, state, .. } = &Attachment::open(root, &self.interface)?;
        let tracker = FloodTracker::new(state.view(), &interface.name, now());
        std::thread::sleep(LOOK);
        let floods = tracker.conclude(state.view());
        let Some(flood) = Flood::to_mitigate(&floods) else {
            bail!(Problem::new(
                match floods.is_empty() {
                    true => format!("{interface} has no flood now"),
                    false => format!("no flood on {interface} is one that a new rule could drop"),
                },
                format!("`limiter status {interface}` says what there is, and what to do about it"),
            ));
        };
        if self.print {
            writeln!(out, "[[rule]]\n{}", flood.offered_rule(state.policy()))?;
            return Ok(Vec::new());
        }
        self.against(flood, root, out)
    }

    pub fn against(
        self,
        flood: &Flood,
        root: &PinRoot,
        out: &mut dyn Write,
    ) -> Result<Vec<String>> {
        let trial = trial_length(Some(self.confirm_within).filter(|_| !self.keep))?;
        let mut editor = Editor::open(root, &self.interface)?;
        let state = &editor.attachment.state;
        let policy = flood.mitigating(state.policy())?;
        if !self.force {
            lockout::check_drop_rules(state, &policy)?;
        }
        let provenance = Some(state.provenance().after_set(&policy, &[]));
        editor.apply(Change { provenance, trial, ..policy.into() })?;
        let Attachment { interface, state, .. } = &editor.attachment;
        let rule = &state.policy().rules[0];
        text::report(|| {
            writeln!(
                out,
                "The rule {} {} the flood of {}:",
                rule.name,
                if state.policy().dry_run {
                    "would, but for the dry run, drop"
                } else {
                    "now drops"
                },
                flood::traffic(flood)
            )?;
            writeln!(out, "  {}", rule.conditions())?;
            if trial.is_some() {
                let period = self.confirm_within;
                writeln!(
                    out,
                    "It comes undone in {period}, unless you run: limiter confirm {interface}"
                )?;
            }
            Ok(())
        })?;
        Ok(editor.take_warnings().iter().map(Problem::to_string).collect())
    }
}
