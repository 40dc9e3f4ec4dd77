//! `attach`, `set`, `upgrade` and `detach`.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, ValueEnum};

use super::{
    coverage, describe,
    flags::{LimitFlags, POLICY_FLAGS, source_count},
    text,
    trial::trial_length,
    warnings,
};
use crate::{
    attachment::{
        Attached, Attachment, Change, DEFAULT_SOURCES, Detached, Editor, PinRoot, Setup,
        reset_by_attach,
    },
    kernel::{Interface, Mode},
    lockout,
    policy::{List, Period, Policy, Prefix, Provenance},
    problem::Problem,
    saved::StateDir,
};

#[derive(Args)]
#[command(group = ArgGroup::new("policy").args(POLICY_FLAGS).multiple(true).required(true))]
pub struct Attach {
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Take the policy from a file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Stop limiting after this long, unless `limiter confirm` is run
    #[arg(long, value_name = "TIME")]
    confirm_within: Option<Period>,
    /// Attach even if the policy cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
    /// Sources to track at once, at 72 bytes each
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SOURCES, value_parser = source_count())]
    max_sources: u32,
    /// Keep bans and good copies of lists under this directory, and start from those
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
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
    /// With no XDP program, so beside someone else's; needs Linux 6.6
    Tc,
}

impl Attach {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let trial = trial_length(self.confirm_within)?;
        let state_dir = self.state_dir.as_ref().map(|dir| StateDir::new(dir, &self.interface));
        let state_dir = state_dir.transpose()?;
        let last_good = |list: &List| state_dir.as_ref()?.last_good(list);
        let mut policy = self.flags.or_file(self.config.as_deref(), &last_good)?;
        let provenance = self.config.as_deref().map(|path| Provenance::of_file(path, &policy));
        let exempted = state_dir.as_ref().map(|dir| dir.restore_exemptions(&mut policy));
        if !self.force {
            let guarded = state_dir.as_ref().map(|dir| dir.guarded(&policy)).unwrap_or_default();
            policy = lockout::safe_to_attach(policy, &last_good, &guarded)?;
        }
        let mode = match self.mode {
            ModeChoice::Auto => None,
            ModeChoice::Native => Some(Mode::Native),
            ModeChoice::Generic => Some(Mode::Generic),
            ModeChoice::Tc => Some(Mode::Tc),
        };
        let interface = Interface::named(&self.interface)?;
        if interface.xdp.is_none() {
            reset_by_attach(&interface, mode)?.iter().for_each(text::warn);
        }
        let change = Change { provenance, trial, ..policy.clone().into() };
        let Attached { mut editor, fallback, warning } = Attachment::create_with(
            root,
            &self.interface,
            change,
            &Setup { max_sources: self.max_sources, mode, state_dir: state_dir.clone() },
        )?;
        warning.iter().for_each(text::warn);
        exempted.iter().flatten().for_each(text::warn);
        editor.take_warnings().iter().for_each(text::warn);
        warn_of_lockout(&editor);
        let restored = state_dir.as_ref().map(|dir| (dir, editor.restored_bans().len()));
        let attachment = editor.finish();
        attachment.cautions()?.iter().for_each(text::warn);
        let Attachment { interface, mode, state } = &attachment;
        if let Some(cause) = &fallback {
            writeln!(
                out,
                "Falling back to generic mode, as {interface} refused native XDP: {cause}."
            )?;
        }
        writeln!(out, "Attached to {interface} in {mode} mode.")?;
        describe::policy(out, state.policy())?;
        coverage::print_the_rest(out, state.policy())?;
        text::field(out, "table", describe::table_size(state.slots()))?;
        describe::cpus(out, state)?;
        describe::known_sources(out, state)?;
        describe::logs(out, state.manifest.logs)?;
        describe::queue(out, state)?;
        if let Some((dir, count)) = restored {
            let count = text::count(count as u64);
            text::field(out, "bans", format!("{count} restored; kept in {:?}", dir.path))?;
        }
        if *mode == Mode::Generic {
            writeln!(
                out,
                "Generic mode is slower than native, and turns receive offload (GRO, LRO) off."
            )?;
        }
        coverage::print(out, &policy, interface)?;
        if let Some(period) = self.confirm_within {
            writeln!(
                out,
                "The attach comes undone in {period}, unless you run: limiter confirm {interface}"
            )?;
        }
        Ok(())
    }
}

/// A saved ban may have been forced, so it stays even if it cuts off the host.
fn warn_of_lockout(editor: &Editor) {
    let refusal = lockout::check(editor.attachment.state.policy(), false, editor.restored_bans());
    if let Some(Ok(Problem { cause, .. })) = refusal.err().map(anyhow::Error::downcast) {
        text::warn(Problem::new(cause, "if you do not mean that, lift it with `limiter unban`"));
    }
}

/// Makes a change, and warns of what it means on this host.
pub fn apply(editor: &mut Editor, change: Change) -> Result<()> {
    let mut known: Vec<_> =
        editor.attachment.cautions()?.into_iter().map(|its| its.cause).collect();
    editor.apply(change)?;
    editor.take_warnings().iter().for_each(text::warn);
    // Only `reload` makes a list stale, and for it that is an error.
    known.extend(editor.attachment.stale_lists().into_iter().map(|its| its.cause));
    text::report(|| {
        let cautions = editor.attachment.cautions()?;
        cautions.iter().filter(|caution| !known.contains(&caution.cause)).for_each(text::warn);
        Ok(())
    })
}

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
        if !editor.is_second_try() {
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
        editor.take_warnings().iter().for_each(text::warn);
        let Attachment { interface, state, .. } = &editor.attachment;
        let version = env!("CARGO_PKG_VERSION");
        text::report(|| {
            writeln!(
                out,
                "{interface} now runs limiter {version}, with its buckets, bans and counters."
            )?;
            text::field(out, "table", describe::table_size(state.slots()))?;
            describe::known_sources(out, state)?;
            Ok(describe::logs(out, state.manifest.logs)?)
        })
    }
}

#[derive(Args)]
pub struct Detach {
    #[arg(value_name = "IFACE")]
    interface: String,
}

impl Detach {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let Detached { was_attached, warnings } = Attachment::remove(root, &self.interface)?;
        warnings.iter().for_each(text::warn);
        let name = self.interface.escape_debug();
        let outcome = match was_attached {
            true => format!("Detached from {name}. Its traffic is no longer limited."),
            false => format!("Removed the state left from an earlier attachment to {name}."),
        };
        text::report(|| Ok(writeln!(out, "{outcome}")?))
    }
}
