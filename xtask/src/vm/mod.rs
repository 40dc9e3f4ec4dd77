//! Runs kernel tests in QEMU, on other kernels and processors than this machine's.

mod guest;
mod initramfs;
mod kernel;
mod root;
mod system;
pub mod units;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

pub use self::kernel::Kernel;
use self::{
    guest::{COUNTED_CLOCK, Machine, TCP_CLOCK, all_pass},
    root::Root,
};
use crate::{arch::Arch, selection, setup, suite, workspace};

/// Emulation is too slow for tests that flood or race.
const DEFAULT_TESTS: &[&str] = &[
    "bytecode::",
    "a_flooder_is_held",
    "many_prefixes_are_banned",
    "bans_come_back_with",
    "jumbo_frames",
    "a_tun_device",
    "a_capture_holds",
    "egress::",
    "replies::",
    "with_fq::",
    "with_stacked_devices::",
    "with_tcx::",
    "without_tcx::",
    "with_virtio::",
    "--skip=two_cpus",
    // These send very many packets, through programs that the others load too.
    "--skip=random_policies::",
    "--skip=bytecode::model::",
    "--skip=meter_models::",
];

/// What those tests run, for a guest that cannot run this machine's programs.
const FOREIGN_PACKAGES: &[&str] = &["ethtool", "iperf3", "iputils-ping", "nftables", "tcpdump"];

/// Fewer tests than this run in one guest.
const WORTH_TWO_BOOTS: usize = 10;

pub enum Outcome {
    Passed,
    /// This machine cannot run the guest.
    Skipped,
}

pub fn run(shell: &Shell, kernel: Kernel, filters: &[String]) -> Result<Outcome> {
    let Some(machine) = Machine::prepare(shell, kernel)? else { return Ok(Outcome::Skipped) };
    setup::require_programs(shell, suite::PROGRAMS)?;
    let native = suite::build_kernel_tests(shell)?;
    let (over_tcp, others): (Vec<_>, Vec<_>) = select(shell, &native, kernel, filters)?
        .into_iter()
        .partition(|name| name.contains("over_tcp::"));
    let (tests, root) = match kernel.arch() {
        arch if arch.is_native() => (native, Root::Host),
        arch => build_foreign(shell, arch)?,
    };

    let extent = shell.var_os("LIMITER_STRESS").map_or("", |_| "LIMITER_STRESS=1");
    let output = if filters.iter().any(|flag| flag == "--nocapture") { "--nocapture" } else { "" };
    let mut guests = Vec::new();
    let [first, second] = halves(others);
    for (names, clock) in [(first, COUNTED_CLOCK), (second, COUNTED_CLOCK), (over_tcp, TCP_CLOCK)] {
        if !names.is_empty() {
            // Tests wait only so long for iperf3 to start, so its files are read beforehand.
            let job = format!(
                "iperf3 --version > /dev/null; {extent} '{}' --include-ignored --test-threads=1 \
                 --color=never {output} --exact {}",
                tests.display(),
                names.join(" ")
            );
            guests.push(machine.boot(shell, &root, clock, &job)?);
        }
    }
    ensure!(all_pass(shell, guests)?, "the tests failed in the {kernel} guest");
    Ok(Outcome::Passed)
}

/// The names of the tests that match and that the kernel can run.
fn select(shell: &Shell, tests: &Path, kernel: Kernel, filters: &[String]) -> Result<Vec<String>> {
    let defaults = if filters.is_empty() { DEFAULT_TESTS } else { &[] };
    // Debian's kernels have fq, and these guests do not boot systemd.
    let elsewhere = ["--skip=without_fq::", "--skip=with_systemd::"];
    let listed = cmd!(shell, "{tests} --list {filters...} {defaults...} {elsewhere...}").read()?;
    let mut names: Vec<_> =
        listed.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect();
    ensure!(!names.is_empty(), "no test for a guest matches {}", filters.join(" "));
    for (module, notice) in selection::unsupported(kernel.version()) {
        if names.extract_if(.., |name| name.contains(module)).count() > 0 {
            eprintln!("{notice}");
        }
    }
    Ok(names)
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
