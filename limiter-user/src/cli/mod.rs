//! The command line. Each command parses, calls the library and prints.

mod attach;
mod ban;
#[cfg(feature = "all-commands")]
mod capture;
mod coverage;
mod demo;
mod describe;
mod doctor;
mod explain;
mod flags;
mod flood;
mod floods;
mod help;
mod mitigate;
mod policy;
mod reload;
#[cfg(feature = "all-commands")]
mod replay;
mod save;
#[cfg(feature = "all-commands")]
mod screen;
#[cfg(feature = "all-commands")]
mod serve;
mod set;
#[cfg(feature = "all-commands")]
mod signals;
#[cfg(feature = "all-commands")]
mod simulate;
mod stats;
mod status;
mod text;
mod trial;
mod usage;
#[cfg(feature = "all-commands")]
mod watch;

use std::{
    io::{self, ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

#[doc(hidden)]
pub use self::flags::policy_from_flags;
use crate::{
    attachment::{DEFAULT_PIN_DIR, PinRoot},
    problem::{Problem, io_kind},
};

const EXAMPLE: &str = "\
Example:
  sudo limiter attach eth0 --rate 1000pps --capacity 200
  sudo limiter watch eth0";

/// Holds each source of traffic to a rate, in the kernel, with no daemon
#[derive(Parser)]
#[command(name = "limiter", version, after_help = EXAMPLE, max_term_width = 80)]
struct Cli {
    /// Where state is pinned, on a BPF filesystem
    #[arg(long, global = true, value_name = "DIR", env = "LIMITER_PIN_DIR", default_value = DEFAULT_PIN_DIR, display_order = 900, hide_short_help = true)]
    pin_dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start limiting an interface's traffic
    Attach(attach::Attach),
    /// Change the limit at once, keeping buckets and counters
    Set(set::Set),
    /// Check a policy file
    Check(policy::Check),
    /// Switch to a policy file, all at once or not at all
    Apply(policy::Apply),
    /// Read the policy's lists and customers again
    Reload(reload::Reload),
    /// Keep a policy that is on trial
    Confirm(trial::Confirm),
    /// End a trial now, as its deadline would
    Revert(trial::Revert),
    /// Drop everything from addresses or prefixes
    Ban(ban::Ban),
    /// Lift every ban inside these prefixes
    Unban(ban::Unban),
    /// Write usage, bans and whatever else is not on disk yet
    Save(save::Save),
    /// Say why an address or a customer passes or is dropped
    Explain(explain::Explain),
    /// Show health and floods; fails if the interface is not protected
    Status(status::Status),
    /// Show the counters and the worst offenders
    Stats(stats::Stats),
    /// Show what each customer has used
    Usage(usage::Usage),
    /// List the floods that `serve` has recorded, or report on one
    Floods(floods::Floods),
    /// Put a rule on trial that drops the flood, and spares known clients
    Mitigate(mitigate::Mitigate),
    /// Follow rates and offenders live
    #[cfg(feature = "all-commands")]
    Watch(watch::Watch),
    /// Write a sample of dropped packets, which tcpdump cannot see
    #[cfg(feature = "all-commands")]
    Capture(capture::Capture),
    /// Export metrics, record floods, and join a cluster
    #[cfg(feature = "all-commands")]
    Serve(serve::Serve),
    /// Switch to this binary's program, keeping buckets, bans and counters
    Upgrade(attach::Upgrade),
    /// Check that this host and its interfaces can run limiter
    Doctor(doctor::Doctor),
    /// Stop limiting; usage and what is in a state directory are kept
    Detach(attach::Detach),
    /// Try a limit on requests of your own
    #[cfg(feature = "all-commands")]
    Simulate(simulate::Simulate),
    /// Get a policy from a capture, or see what one would have done
    #[cfg(feature = "all-commands")]
    Replay(replay::Replay),
    /// See a flood limited, on a private network that leaves nothing behind
    Demo,
}

/// Runs the `limiter` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli =
        Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit());
    match run(cli.command, &PinRoot::new(cli.pin_dir), &mut io::stdout()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report(&error),
    }
}

/// What man pages and completions are made from.
#[doc(hidden)]
pub fn definition() -> clap::Command {
    help::with_groups(Cli::command())
}

fn run(command: Command, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
    match command {
        Command::Attach(command) => command.run(root, out),
        Command::Set(command) => command.run(root, out),
        Command::Check(command) => command.run(out),
        Command::Apply(command) => command.run(root, out),
        Command::Reload(command) => command.run(root, out),
        Command::Confirm(command) => command.run(root, out),
        Command::Revert(command) => command.run(root, out),
        Command::Ban(command) => command.run(root, out),
        Command::Unban(command) => command.run(root, out),
        Command::Save(command) => command.run(root, out),
        Command::Explain(command) => command.run(root, out),
        Command::Status(command) => command.run(root, out),
        Command::Stats(command) => command.run(root, out),
        Command::Usage(command) => command.run(root, out),
        Command::Floods(command) => command.run(root, out),
        Command::Mitigate(command) => command.run(root, out),
        #[cfg(feature = "all-commands")]
        Command::Watch(command) => command.run(root, out),
        #[cfg(feature = "all-commands")]
        Command::Capture(command) => command.run(root, out),
        #[cfg(feature = "all-commands")]
        Command::Serve(command) => command.run(root),
        Command::Upgrade(command) => command.run(root, out),
        Command::Doctor(command) => command.run(root, out),
        Command::Detach(command) => command.run(root, out),
        #[cfg(feature = "all-commands")]
        Command::Simulate(command) => command.run(out),
        #[cfg(feature = "all-commands")]
        Command::Replay(command) => command.run(out),
        Command::Demo => demo::run(out),
    }
}

fn report(error: &anyhow::Error) -> ExitCode {
    let io_kind = io_kind(error);
    if io_kind == Some(ErrorKind::BrokenPipe) {
        // The reader has seen enough, as `head` does.
        return ExitCode::SUCCESS;
    }
    let help = match io_kind {
        Some(ErrorKind::PermissionDenied) if !rustix::process::geteuid().is_root() => {
            "\n  help: run the command again with sudo"
        }
        _ => "",
    };
    text::to_stderr(format_args!("error: {error:#}{help}"));
    match error.downcast_ref::<Problem>() {
        Some(Problem { is_usage: true, .. }) => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}
