//! `attach`, `set`, `upgrade` and `detach`.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, ValueEnum};

use super::{
    coverage, describe,
    flags::{LimitFlags, POLICY_FLAGS, source_count},
    text,
};
use crate::{
    kernel::{Attachment, DEFAULT_SOURCES, Editor, Mode, PinRoot},
    lockout,
    policy::{Policy, Prefix},
    problem::Problem,
};

#[derive(Args)]
#[command(group = ArgGroup::new("policy").args(POLICY_FLAGS).multiple(true).required(true))]
pub struct Attach {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Take the policy from a file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Attach even if the policy cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
    /// Sources to track at once, at 72 bytes each
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SOURCES, value_parser = source_count())]
    max_sources: u32,
    /// Where the program runs
    #[arg(long, value_enum, default_value_t = ModeChoice::Auto)]
    mode: ModeChoice,
    #[command(flatten)]
    flags: LimitFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeChoice {
    /// Native if the driver allows it, or else generic
    Auto,
    /// In the driver, which is fastest
    Native,
    /// After the driver, on any device
    Generic,
}

impl Attach {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let policy = self.flags.or_file(self.config.as_deref())?;
        if !self.force {
            lockout::check(&policy, true, &[])?;
        }
        let mode = match self.mode {
            ModeChoice::Auto => None,
            ModeChoice::Native => Some(Mode::Native),
            ModeChoice::Generic => Some(Mode::Generic),
        };
        let attached = Attachment::create(root, &self.interface, &policy, self.max_sources, mode)?;
        let Attachment { interface, mode, state } = &attached.attachment;
        if let Some(warning) = &attached.warning {
            text::warn(warning);
        }
        if let Some(cause) = &attached.fallback {
            writeln!(
                out,
                "Falling back to generic mode, as {interface} refused native XDP: {cause}."
            )?;
        }
        writeln!(out, "Attached to {interface} in {mode} mode.")?;
        describe::policy(out, &policy)?;
        text::field(out, "table", describe::table_size(state.slots()))?;
        describe::known_sources(out, state)?;
        describe::logs(out, state.manifest.logs)?;
        describe::queue(out, state)?;
        if *mode == Mode::Generic {
            writeln!(
                out,
                "Generic mode is slower than native, and turns receive offload (GRO, LRO) off."
            )?;
        }
        Ok(coverage::print(out, &policy, interface)?)
    }
}

#[derive(Args)]
pub struct Set {
    #[arg(value_name = "IFACE")]
    interface: String,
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
        let mut editor = Editor::open(root, &self.interface)?;
        let policy = self.edit(editor.attachment.state.policy().clone())?;
        if !self.disallow.is_empty() && !self.force {
            lockout::check_change(&editor.attachment.state, &policy)?;
        } else if !self.force {
            lockout::check_drop_rules(&editor.attachment.state, &policy)?;
        }
        editor.apply(policy.into())?;
        let attachment = &editor.attachment;
        writeln!(out, "Changed {}, keeping its buckets and counters.", attachment.interface)?;
        describe::policy(out, attachment.state.policy())?;
        describe::known_sources(out, &attachment.state)?;
        Ok(describe::logs(out, attachment.state.manifest.logs)?)
    }

    fn edit(&self, mut policy: Policy) -> Result<Policy> {
        if let Some(absent) = self.disallow.iter().find(|prefix| !policy.allow.contains(prefix)) {
            bail!(Problem::new(
                format!("{absent} is not an entry of the allow list"),
                "name an entry exactly as `limiter status` shows it",
            ));
        }
        policy.allow.retain(|prefix| !self.disallow.contains(prefix));
        policy.dry_run &= !self.no_dry_run;
        Ok(self.flags.applied_to(policy)?)
    }
}

#[derive(Args)]
pub struct Upgrade {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Also resize the table, to this many sources at 72 bytes each
    #[arg(long, value_name = "N", value_parser = source_count())]
    max_sources: Option<u32>,
}

impl Upgrade {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let mut editor = Editor::open(root, &self.interface)?;
        editor.upgrade(self.max_sources)?;
        let Attachment { interface, state, .. } = &editor.attachment;
        let version = env!("CARGO_PKG_VERSION");
        writeln!(
            out,
            "{interface} now runs limiter {version}, with its buckets, bans and counters."
        )?;
        text::field(out, "table", describe::table_size(state.slots()))?;
        describe::known_sources(out, state)?;
        Ok(describe::logs(out, state.manifest.logs)?)
    }
}

#[derive(Args)]
pub struct Detach {
    #[arg(value_name = "IFACE")]
    interface: String,
}

impl Detach {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let was_attached = Attachment::remove(root, &self.interface)?;
        let name = self.interface.escape_debug();
        match was_attached {
            true => writeln!(out, "Detached from {name}. Its traffic is no longer limited.")?,
            false => writeln!(out, "Removed the state left from an earlier attachment to {name}.")?,
        }
        Ok(())
    }
}
