//! `set`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::{attach::apply, coverage, describe, text};
use crate::{
    attachment::{Change, Editor, Operation, PinRoot},
    lockout,
    plan::warnings,
    policy::{Policy, Prefix, edit::LimitFlags},
    problem::Problem,
};

#[derive(Args)]
pub struct Set {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// The rule to change, in a policy that has several
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    #[command(flatten)]
    flags: LimitFlags,
    /// Take this entry off the allow list; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    disallow: Vec<Prefix>,
    /// End a dry run and start dropping; the same as --dry-run=false
    #[arg(long, conflicts_with = "dry_run")]
    no_dry_run: bool,
    /// Change it even if that cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
}

impl Set {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        if self.flags == LimitFlags::default() && self.disallow.is_empty() && !self.no_dry_run {
            bail!(
                Problem::new("nothing to set", "name what should change, such as --rate 500pps")
                    .usage()
            );
        }
        self.check_reach()?;
        let mut editor = Editor::open(root, &self.interface)?;
        let old = editor.attachment.state.policy().clone();
        if !editor.is_second_try(Operation::Change) {
            self.check_disallowed(&old)?;
        }
        let policy = self.edit(old.clone())?;
        if !self.disallow.is_empty() && !self.force {
            lockout::check_change(&editor.attachment.state, &policy)?;
        } else if !self.force {
            lockout::check_drop_rules(&editor.attachment.state, &policy)?;
        }
        let provenance = editor.attachment.state.provenance().after_set(&policy, &self.flags.allow);
        apply(&mut editor, Change { provenance: Some(provenance), ..policy.into() })?;
        let (attachment, policy) = (&editor.attachment, editor.attachment.state.policy());
        warnings::brought_by(policy, &old).iter().for_each(text::warn);
        if self.no_dry_run || self.flags.dry_run == Some(false) {
            warnings::of_dry_run_left(policy, self.rule.as_deref()).iter().for_each(text::warn);
        }
        text::report(|| {
            writeln!(out, "Changed {}, keeping its buckets and counters.", attachment.interface)?;
            describe::policy(out, policy)?;
            coverage::print_the_rest(out, policy)?;
            describe::known_sources(out, &attachment.state)?;
            Ok(describe::logs(out, attachment.state.manifest.logs)?)
        })
    }

    /// `--rule web --allow ADDRESS` reads as if the other rules would still limit that address.
    fn check_reach(&self) -> Result<(), Problem> {
        let disallow = (!self.disallow.is_empty()).then_some("--disallow");
        match self.flags.for_the_whole_policy().or(disallow) {
            Some(flag) if self.rule.is_some() => Err(Problem::new(
                format!("{flag} is for the whole policy, and not for one rule"),
                "give it in a `limiter set` of its own, without --rule",
            )
            .usage()),
            _ => Ok(()),
        }
    }

    fn check_disallowed(&self, policy: &Policy) -> Result<()> {
        if let Some(absent) = self.disallow.iter().find(|prefix| !policy.allow.contains(prefix)) {
            bail!(Problem::new(
                format!("{absent} is not an entry of the allow list"),
                "name an entry exactly as `limiter status` shows it",
            ));
        }
        Ok(())
    }

    fn edit(&self, mut policy: Policy) -> Result<Policy> {
        policy.allow.retain(|prefix| !self.disallow.contains(prefix));
        let mut flags = self.flags.clone();
        if self.no_dry_run {
            flags.dry_run = Some(false);
        }
        Ok(flags.applied_to_rule(policy, self.rule.as_deref())?)
    }
}
