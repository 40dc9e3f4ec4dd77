//! Builds, tests and measures limiter. Each task installs what it needs.

mod apt;
mod arch;
mod ban_tools;
mod bpf;
mod history;
mod host;
mod lints;
mod matrix;
mod package;
mod phases;
mod releases;
mod selection;
mod setup;
mod stress;
mod suite;
mod vm;

use std::{env, path::Path};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xshell::{Shell, cmd};

const DEMO_FEATURES: [&str; 2] = ["--package=limiter-user", "--no-default-features"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build limiter and show it holding a flood to its limit
    Demo,
    /// Run the lints and every test
    Test {
        /// Skip the lints, and run only the kernel tests whose names contain this
        filter: Option<String>,
    },
    /// Run kernel tests on another kernel, in QEMU
    Vm {
        #[arg(long, default_value = "6.1")]
        kernel: vm::Kernel,
        /// Run the tests whose names contain any of these [default: the data path's]
        #[arg(allow_hyphen_values = true)]
        filters: Vec<String>,
    },
    /// Run the tests on every kernel and processor, under systemd, and beside earlier releases
    Matrix {
        /// Run only these parts
        parts: Vec<matrix::Part>,
    },
    /// Measure the cost per packet beside other limiters
    Bench {
        /// Run only these parts: cost, traffic, previous, unbanned, netfilter, modes, policy, exactness,
        /// cluster, worst, floods, programs, bans, commands, customers
        #[arg(allow_hyphen_values = true)]
        parts: Vec<String>,
    },
    /// Run the fault tests at their whole length, and fuzz the parsers
    Stress {
        /// [default: both]
        #[arg(value_parser = ["faults", "fuzz"])]
        part: Option<String>,
    },
    /// Build a tarball and a .deb in target/package
    Package {
        /// Build for this processor, in target/package-ARCH if it is not this machine's
        #[arg(long)]
        arch: Option<arch::Arch>,
    },
    /// Rebuild the committed BPF objects from their source
    BuildEbpf,
}

fn main() -> Result<()> {
    forget_own_package();
    let task = Task::parse();
    let shell = shell()?;
    match task {
        Task::Demo => {
            let flags = [&DEMO_FEATURES[..], &["--profile=demo"]].concat();
            let limiter = setup::build(&shell, "limiter", &flags)?;
            Ok(setup::as_root(&shell, limiter).arg("demo").run()?)
        }
        Task::Test { filter: None } => suite::run(&shell),
        Task::Test { filter: Some(filter) } => suite::kernel_tests(&shell, &filter),
        Task::Bench { parts } => {
            setup::require_programs(
                &shell,
                &[
                    ("nft", "nftables"),
                    ("iptables-legacy", "iptables"),
                    ("redis-server", "redis-server"),
                ],
            )?;
            // Debian starts the servers that it installs, so only the part that needs them gets them.
            let runs_all = parts.first().is_none_or(|first| first.starts_with('-'));
            if runs_all || parts.iter().any(|part| part == "programs") {
                setup::require_programs(
                    &shell,
                    &[
                        ("nsd", "nsd"),
                        ("dnsperf", "dnsperf"),
                        ("nginx", "nginx-light"),
                        ("curl", "curl"),
                    ],
                )?;
            }
            let bench = setup::build(
                &shell,
                "limiter-bench",
                &["--release", "--features=xtask/bench", "--bin", "limiter"],
            )?;
            let outputs = bench.parent().context("the benchmark is in no directory")?;
            let has_history = history::earlier_releases(&shell, outputs)?;
            ensure!(
                has_history,
                "the benchmark needs the git history: run `git fetch --unshallow`"
            );
            Ok(setup::as_root(&shell, bench).args(parts).run()?)
        }
        Task::Stress { part } => match part.as_deref() {
            Some("faults") => stress::faults(&shell),
            Some(_) => stress::fuzz(&shell),
            None => stress::faults(&shell).and_then(|()| stress::fuzz(&shell)),
        },
        Task::Vm { kernel, filters } => {
            let filters: Vec<_> = filters.iter().map(String::as_str).collect();
            vm::run(&shell, kernel, &filters).map(drop)
        }
        Task::Matrix { parts } => matrix::run(&shell, &parts),
        Task::Package { arch } => package::release(&shell, arch),
        Task::BuildEbpf => bpf::build(&shell),
    }
}

/// `cargo run` describes xtask in these variables, and ring's build script watches them. Left set,
/// they would rebuild ring and all that uses it at each change between a task and plain cargo.
fn forget_own_package() {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            // SAFETY: no other thread has started yet.
            unsafe { env::remove_var(&name) };
        }
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A shell in the workspace. Each thread needs its own.
fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(workspace());
    Ok(shell)
}

fn cargo(shell: &Shell) -> xshell::Cmd<'_> {
    cmd!(shell, "cargo")
}
