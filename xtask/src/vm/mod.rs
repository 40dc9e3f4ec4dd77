//! Runs kernel tests in QEMU, on other kernels and processors than this machine's.

mod guest;
mod initramfs;
mod kernel;
mod root;
pub mod samples;
mod system;
pub mod units;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::Shell;

pub use self::kernel::Kernel;
use self::{
    guest::{COUNTED_CLOCK, Guest, Machine, TCP_CLOCK, TWO_CPUS, all_pass},
    root::Root,
};
use crate::{arch::Arch, selection, setup, suite, workspace};

/// What the tests run, for a guest that cannot run this machine's programs.
const FOREIGN_PACKAGES: &[&str] = &["ethtool", "iperf3", "iputils-ping", "nftables", "tcpdump"];

/// Fewer tests than this run in one guest.
const WORTH_TWO_BOOTS: usize = 10;

pub enum Outcome {
    Passed,
    /// This machine cannot run the guest.
    Skipped,
}

/// The guests of one kernel, at work. There are none if this machine cannot run them.
pub struct Running {
    kernel: Kernel,
    guests: Vec<Guest>,
}

/// Runs the tests that libtest's filters match, or else the data path's.
pub fn run(shell: &Shell, kernel: Kernel, filters: &[&str]) -> Result<Outcome> {
    setup::require_programs(shell, suite::PROGRAMS)?;
    let binary = suite::build_kernel_tests(shell)?;
    let defaults = [samples::NOT_ON_HOSTS, samples::DATA_PATH].concat();
    let filters = if filters.is_empty() { &defaults } else { filters };
    let tests = selection::of_this_release(shell, &binary, filters)?;
    let has_any = tests.iter().any(|test| suits_a_guest(test));
    ensure!(has_any, "no test for a guest matches {}", filters.join(" "));
    let flags = if filters.contains(&"--nocapture") { "--nocapture" } else { "" };
    start_with_flags(shell, kernel, &binary, tests, flags)?.finish(shell)
}

/// Installs what the kernel's guests need, so that starting them later downloads nothing.
pub fn prepare(shell: &Shell, kernel: Kernel) -> Result<()> {
    Machine::prepare(shell, kernel).map(drop)
}

/// Starts those of `tests` that the kernel can run. `binary` is this machine's build of them.
pub fn start(shell: &Shell, kernel: Kernel, binary: &Path, tests: Vec<String>) -> Result<Running> {
    start_with_flags(shell, kernel, binary, tests, "")
}

fn start_with_flags(
    shell: &Shell,
    kernel: Kernel,
    binary: &Path,
    mut tests: Vec<String>,
    flags: &str,
) -> Result<Running> {
    let mut running = Running { kernel, guests: Vec::new() };
    let Some(machine) = Machine::prepare(shell, kernel)? else { return Ok(running) };
    tests.retain(|test| suits_a_guest(test));
    selection::skip_unsupported(&mut tests, kernel.version());
    let (over_tcp, others): (Vec<_>, Vec<_>) =
        tests.into_iter().partition(|test| test.contains("over_tcp::"));
    let (with_smp, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|test| test.contains("with_smp::"));
    let (binary, root) = match kernel.arch() {
        arch if arch.is_native() => (binary.to_owned(), Root::Host),
        arch => build_foreign(shell, arch)?,
    };

    let extent = shell.var_os("LIMITER_STRESS").map_or("", |_| "LIMITER_STRESS=1");
    let [first, second] = halves(others);
    for (names, clock) in [
        (first, COUNTED_CLOCK),
        (second, COUNTED_CLOCK),
        (over_tcp, TCP_CLOCK),
        (with_smp, TWO_CPUS),
    ] {
        if !names.is_empty() {
            // Tests wait only so long for iperf3 to start, so its files are read beforehand.
            let job = format!(
                "iperf3 --version > /dev/null; {extent} '{}' --include-ignored --test-threads=1 \
                 --color=never {flags} --exact {}",
                binary.display(),
                names.join(" ")
            );
            running.guests.push(machine.boot(shell, &root, clock, &job)?);
        }
    }
    Ok(running)
}

impl Running {
    pub fn finish(self, shell: &Shell) -> Result<Outcome> {
        if self.guests.is_empty() {
            return Ok(Outcome::Skipped);
        }
        ensure!(all_pass(shell, self.guests)?, "the tests failed in the {} guest", self.kernel);
        Ok(Outcome::Passed)
    }
}

/// Debian's kernels have fq, and these guests do not boot systemd.
fn suits_a_guest(test: &str) -> bool {
    !test.contains("without_fq::") && !test.contains("with_systemd::")
}

/// A guest keeps only one CPU busy, so two share the work. Neighbours take about as long as each
/// other, so they are dealt out in turn.
fn halves(names: Vec<String>) -> [Vec<String>; 2] {
    let guests = if names.len() < WORTH_TWO_BOOTS { 1 } else { 2 };
    let mut halves = [Vec::new(), Vec::new()];
    names.into_iter().enumerate().for_each(|(index, name)| halves[index % guests].push(name));
    halves
}

/// Builds the tests and `limiter` for another processor, and a system to run them in.
fn build_foreign(shell: &Shell, arch: Arch) -> Result<(PathBuf, Root)> {
    let limiter = arch.cross_build_limiter(shell)?;
    let tests = setup::executable(arch.cross_build(shell)?.arg("--test=kernel"), "kernel")?;
    let outputs = limiter.parent().context("limiter is in no directory")?.to_owned();
    let system = system::unpack(shell, arch, FOREIGN_PACKAGES)?;
    for mount_point in [workspace(), &outputs] {
        shell.create_dir(system.join(mount_point.strip_prefix("/")?))?;
    }
    Ok((tests, Root::Foreign { system, outputs }))
}
