//! `replay`.

mod flaws;
mod suggestions;

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek, Write},
    os::fd::AsFd,
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, value_parser};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;

use self::flaws::{Flaws, extent, print_undecided, warn_of_flaws};
use super::{
    flags::{POLICY_FLAGS, policy_of, source_count},
    flood, stats, text,
};
use crate::{
    attachment::DEFAULT_SOURCES,
    policy::{Direction, Leniency, Policy, edit::LimitFlags},
    problem::Problem,
    replay::{self, Capture, ReplayedFlood, Summary},
};

#[derive(Args)]
#[command(group = ArgGroup::new("policy").args(POLICY_FLAGS).arg("suggest").multiple(true).required(true))]
pub struct Replay {
    /// A pcap or pcapng file, gzipped or not, or - for standard input
    capture: PathBuf,
    /// Propose limits that this traffic would have fitted; with --config, numbers for each of its limits
    #[arg(long, conflicts_with_all = POLICY_FLAGS.into_iter().filter(|flag| *flag != "config"))]
    suggest: bool,
    /// With --suggest: print a whole policy, with a rule for each service
    #[arg(long, requires = "suggest", conflicts_with_all = ["json", "config"])]
    toml: bool,
    /// Take the policy from a file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many sources to list, worst first
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Sources to track at once
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SOURCES, value_parser = source_count())]
    max_sources: u32,
    /// The link's MTU, which tells merged frames from jumbo frames [default: inferred]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u16).range(576..))]
    mtu: Option<u16>,
    #[command(flatten)]
    flags: LimitFlags,
}

#[derive(Serialize)]
struct Output<T> {
    #[serde(flatten)]
    flaws: Flaws,
    #[serde(flatten)]
    result: T,
}

impl Replay {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let policy = policy_of(&self.flags, self.config.as_deref(), Leniency::NONE)?;
        if self.toml {
            return self.suggest_policy(out, &policy);
        }
        if policy.allow_replies {
            text::note(
                "a capture does not tell who opened each connection, so only replies that are plainly downloads are spared",
            );
        }
        if !self.suggest && policy.limits().any(|limit| limit.max_delay().is_some()) {
            text::note(
                "captured senders do not slow down when they are delayed or lose packets, so real ones would lose fewer",
            );
        }
        let has_egress = !policy.facing(Direction::Egress).rules.is_empty();
        if has_egress && (self.config.is_some() || !self.suggest) {
            text::warn("every packet is taken as incoming, so limits on egress are not replayed");
        }
        match (self.suggest, &self.config) {
            (false, _) => self.replay(out, policy.enforcing()),
            (true, None) => self.suggest_flags(out, &policy),
            (true, Some(_)) => self.suggest_limits(out, &policy.enforcing()),
        }
    }

    fn replay(&self, out: &mut dyn Write, policy: Policy) -> Result<()> {
        let replayed = replay::replay(
            self.open(spares_downloads(&policy))?,
            policy,
            self.max_sources,
            self.top,
        )?;
        warn_of_flaws(&replayed.capture);
        if replayed.unreadable > 0 {
            text::warn(format_args!(
                "the snap length cut {} packets off inside their IP header, so they count as malformed; capture with -s 128",
                text::count(replayed.unreadable)
            ));
        }
        if replayed.forgot_sources {
            text::warn(format_args!(
                "there were more than {} sources, so the counts of quiet ones are incomplete; the totals are exact",
                text::count(self.max_sources.into())
            ));
        }
        if self.json {
            return print_json(out, &replayed.capture, &replayed);
        }
        writeln!(out, "Replayed {}.", extent(&replayed.capture))?;
        print_undecided(out, &replayed.undecided)?;
        for ReplayedFlood { noticed_after, flood } in replayed.floods.iter().take(self.top) {
            let traffic = flood::traffic(flood);
            let peak = flood::size(flood.size());
            writeln!(out, "At {noticed_after:.0} s, a flood of {traffic}: up to {peak}.")?;
        }
        writeln!(out)?;
        stats::print(out, &replayed.report, None)?;
        let customers =
            replayed.customers.into_iter().map(|customer| (customer.name, customer.counts));
        Ok(stats::counts_table(out, "CUSTOMER", customers)?)
    }

    fn suggest_flags(&self, out: &mut dyn Write, policy: &Policy) -> Result<()> {
        let found = replay::suggest(self.open(true)?, policy, self.max_sources)?;
        warn_of_flaws(&found.capture);
        if self.json {
            return print_json(out, &found.capture, &found);
        }
        Ok(suggestions::print_flags(out, &found)?)
    }

    fn suggest_limits(&self, out: &mut dyn Write, policy: &Policy) -> Result<()> {
        let found =
            replay::propose(self.open(spares_downloads(policy))?, policy, self.max_sources)?;
        warn_of_flaws(&found.capture);
        if self.json {
            return print_json(out, &found.capture, &found);
        }
        Ok(suggestions::print_limits(out, &found)?)
    }

    fn suggest_policy(&self, out: &mut dyn Write, flags: &Policy) -> Result<()> {
        let mut file = self.file()?;
        // It is read several times, which a pipe cannot be.
        if !file.metadata()?.is_file() {
            let mut copy = tempfile::tempfile().context("cannot keep the capture in TMPDIR")?;
            io::copy(&mut file, &mut copy).context("cannot keep the capture in TMPDIR")?;
            file = copy;
        }
        let open = || {
            file.rewind()?;
            self.with_progress(file.try_clone()?, true)
        };
        let (policy, capture) = replay::draft_policy(open, flags, self.max_sources)?;
        warn_of_flaws(&capture);
        if capture.duration < suggestions::SHORTEST_USEFUL {
            text::note("a capture of several minutes at a busy hour would be a better guide");
        }
        Ok(write!(out, "{policy}")?)
    }

    fn open(&self, spares_downloads: bool) -> Result<Capture<impl Read>> {
        self.with_progress(self.file()?, spares_downloads)
    }

    fn file(&self) -> Result<File> {
        if self.capture.as_os_str() == "-" {
            if io::stdin().is_terminal() {
                bail!(
                    Problem::new(
                        "standard input is a terminal",
                        "pipe a capture in, or name a file"
                    )
                    .usage()
                );
            }
            return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
        }
        let unreadable = |error| {
            Problem::new(
                format!("cannot read {:?}: {error}", self.capture),
                "check the path and its permissions",
            )
        };
        let file = File::open(&self.capture).map_err(unreadable)?;
        if file.metadata()?.is_dir() {
            bail!(unreadable(io::ErrorKind::IsADirectory.into()));
        }
        Ok(file)
    }

    /// Shows progress on a terminal, until the reader is dropped.
    fn with_progress(
        &self,
        input: File,
        spares_downloads: bool,
    ) -> Result<Capture<impl Read + use<>>> {
        let metadata = input.metadata()?;
        let length = metadata.is_file().then_some(metadata.len());
        let template = if length.is_some() {
            "{wide_bar} {bytes}/{total_bytes}, {eta} left"
        } else {
            "{spinner} {bytes}"
        };
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::stderr())
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
        Ok(Capture { input: bar.wrap_read(input), mtu: self.mtu, spares_downloads })
    }
}

/// A router's policy limits the downloads that it forwards.
fn spares_downloads(policy: &Policy) -> bool {
    policy.allow_replies && !policy.shapes_a_network()
}

fn print_json(out: &mut dyn Write, capture: &Summary, result: &impl Serialize) -> Result<()> {
    text::json(out, &Output { flaws: Flaws::of(capture), result })
}
