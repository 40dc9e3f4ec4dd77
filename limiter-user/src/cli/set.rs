//! `set`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::{coverage, describe, text};
use crate::{
    attachment::PinRoot,
    operations::change,
    policy::{Prefix, edit::LimitFlags},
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
        text::report(|| {
            let attachment = &changed.attachment;
            writeln!(out, "Changed {}, keeping its buckets and counters.", attachment.interface)?;
            describe::policy(out, attachment.state.policy())?;
            coverage::print_the_rest(out, attachment.state.policy())?;
            Ok(describe::print_memory(out, &attachment.state)?)
        })
    }
}
