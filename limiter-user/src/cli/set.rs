//! `set`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::{coverage, describe, text};
use crate::{
    attachment::{Attachment, PinRoot},
    operations::change::{self, Changed},
    policy::{Prefix, edit::LimitFlags},
    problem::Problem,
    stats::Memory,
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
    pub fn run(mut self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        if self.no_dry_run {
            self.flags.dry_run = Some(false);
        }
        if self.flags == LimitFlags::default() && self.disallow.is_empty() {
            bail!(
                Problem::new("nothing to set", "name what should change, such as --rate 500pps")
                    .usage()
            );
        }
        let set = change::Set {
            flags: self.flags,
            rule: self.rule.as_deref(),
            disallow: &self.disallow,
            is_forced: self.force,
        };
        let changed = set.run(root, &self.interface)?;
        changed.warnings.iter().for_each(text::warn);
        text::report(|| print(out, &changed))
    }
}

fn print(out: &mut dyn Write, changed: &Changed) -> Result<()> {
    let Attachment { interface, state, .. } = &changed.attachment;
    let differences = changed.differences();
    if differences.is_empty() {
        return Ok(writeln!(out, "Nothing has changed on {interface}.")?);
    }
    writeln!(out, "Changed {interface}, keeping its buckets and counters:")?;
    differences.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    if !coverage::leaves_a_rest(&changed.earlier_policy) {
        coverage::print_the_rest(out, state.policy())?;
    }
    let earlier = describe::memory(&changed.earlier_memory);
    for (name, line) in
        describe::memory(&Memory::of(state)).iter().filter(|now| !earlier.contains(now))
    {
        text::field(out, name, line)?;
    }
    Ok(())
}
