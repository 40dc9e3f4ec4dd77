//! `attach`, `upgrade` and `detach`.

use std::{io::Write, path::PathBuf};

use anyhow::Result;
use clap::{ArgGroup, Args, ValueEnum};

use super::{
    coverage, describe,
    flags::{POLICY_FLAGS, policy_of, source_count},
    text,
    trial::{time_left, trial_length},
};
use crate::{
    attachment::{
        Attached, Attachment, DEFAULT_SOURCES, Detached, Editor, PinRoot, Setup, reset_by_attach,
    },
    kernel::{Interface, Mode},
    operations::attach::Startup,
    plan::FloodMemory,
    policy::{Capacity, Leniency, List, Period, edit::LimitFlags},
    problem::Problem,
    saved::StateDir,
};

#[derive(Args)]
#[command(override_usage = "limiter attach <IFACE> (--rate <RATE> | --config <FILE>) [OPTIONS]")]
#[command(group = ArgGroup::new("policy").args(POLICY_FLAGS).multiple(true).required(true))]
pub struct Attach {
    /// The interface, such as eth0
    #[arg(value_name = "IFACE")]
    interface: String,
    /// Take the policy from a file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Come undone after this long, unless confirmed
    #[arg(long, value_name = "TIME")]
    confirm_within: Option<Period>,
    /// Attach even if the policy cuts off the default gateway or an SSH client
    #[arg(long, hide_short_help = true)]
    force: bool,
    /// Sources to track at once, at 72 bytes each
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SOURCES, value_parser = source_count(), hide_short_help = true)]
    max_sources: u32,
    /// Memory for telling clients from a flood, such as 64MiB [default: by the link's speed, up to 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = flood_memory, hide_short_help = true)]
    flood_memory: Option<u64>,
    /// Keep bans, usage, known clients and the last good policy and lists under this directory, and start from those
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    state_dir: Option<PathBuf>,
    /// Where the program runs
    #[arg(long, value_enum, default_value_t = ModeChoice::Auto, hide_short_help = true)]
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

fn flood_memory(text: &str) -> Result<u64, Problem> {
    let sizes = FloodMemory::LEAST_BYTES..=FloodMemory::MOST_BYTES;
    let bytes = text.parse::<Capacity>().ok().map(|size| size.amount);
    bytes.filter(|bytes| sizes.contains(bytes)).ok_or_else(|| {
        Problem::new(
            format!("{text:?} is not a size that can be used"),
            "write one from 2MiB to 4GiB",
        )
    })
}

impl Attach {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let trial = trial_length(self.confirm_within)?;
        let state_dir = self.state_dir.as_ref().map(|dir| StateDir::new(dir, &self.interface));
        let state_dir = state_dir.transpose()?;
        let mode = match self.mode {
            ModeChoice::Auto => None,
            ModeChoice::Native => Some(Mode::Native),
            ModeChoice::Generic => Some(Mode::Generic),
            ModeChoice::Tc => Some(Mode::Tc),
        };
        let last_good = |list: &List| state_dir.as_ref()?.last_good(list);
        let may_be_empty =
            |list: &List| self.force || last_good(list).is_some_and(|copy| copy.is_empty());
        let leniency = Leniency { last_good: &last_good, may_be_empty: &may_be_empty };
        let wanted = policy_of(&self.flags, self.config.as_deref(), leniency);
        if let Ok(Some(interface @ Interface { xdp: None, .. })) = Interface::find(&self.interface)
        {
            reset_by_attach(&interface, mode).ok().flatten().iter().for_each(text::warn);
        }
        let startup = Startup {
            root,
            interface: &self.interface,
            setup: Setup {
                max_sources: self.max_sources,
                mode,
                state_dir,
                flood_memory: self.flood_memory,
            },
            file: self.config.as_deref(),
            trial,
            is_forced: self.force,
        };
        let with_flags = |policy| match self.flags == LimitFlags::default() {
            true => Ok(policy),
            false => Ok(self.flags.applied_to(policy)?),
        };
        let Attached { mut editor, fallback, warning } = startup.attach(wanted, with_flags)?;
        warning.iter().for_each(text::warn);
        editor.take_warnings().iter().for_each(text::warn);
        let restored = editor.restored_bans().chunk_by(|a, b| a.prefix == b.prefix).count();
        let attachment = editor.finish();
        text::report(|| self.print(out, &attachment, fallback, restored))
    }

    fn print(
        &self,
        out: &mut dyn Write,
        attachment: &Attachment,
        fallback: Option<String>,
        restored: usize,
    ) -> Result<()> {
        attachment.lasting_cautions()?.iter().for_each(text::warn);
        let Attachment { interface, mode, state } = attachment;
        if let Some(cause) = &fallback {
            writeln!(
                out,
                "Falling back to generic mode, as {interface} refused native XDP: {cause}."
            )?;
        }
        writeln!(out, "Attached to {interface} in {mode} mode.")?;
        describe::policy(out, state.policy())?;
        coverage::print_the_rest(out, state.policy())?;
        describe::print_memory(out, state)?;
        if let Some(dir) = state.state_dir()? {
            let count = text::count(restored as u64);
            text::field(out, "bans", format!("{count} restored; kept in {:?}", dir.path))?;
        }
        if *mode == Mode::Generic {
            writeln!(
                out,
                "Generic mode is slower than native, and turns receive offload (GRO, LRO) off."
            )?;
        }
        coverage::print(out, state.policy(), interface)?;
        if let Some(period) = self.confirm_within.map(|asked| time_left(state, asked)) {
            writeln!(
                out,
                "The attach comes undone in {period}, unless you run: limiter confirm {interface}"
            )?;
        }
        Ok(())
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
            Ok(describe::print_memory(out, state)?)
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
