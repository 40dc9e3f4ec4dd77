//! Every lint and every test.

use std::{
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    ban_tools, cargo,
    host::{Extent, HostTests},
    lints, package,
    phases::Phases,
    selection, setup,
    vm::{self, Kernel, samples},
};

/// What the kernel tests run, and the Debian package of each.
pub const PROGRAMS: &[(&str, &str)] = &[
    ("ip", "iproute2"),
    ("ethtool", "ethtool"),
    ("nft", "nftables"),
    ("iperf3", "iperf3"),
    ("tmux", "tmux"),
    ("strace", "strace"),
    ("faketime", "faketime"),
    ("redis-server", "redis-server"),
    ("openssl", "openssl"),
    ("ping", "iputils-ping"),
    ("tcpdump", "tcpdump"),
    ("prometheus", "prometheus"),
    ("systemd-analyze", "systemd"),
];

pub fn run(shell: &Shell) -> Result<()> {
    let mut phases = Phases::default();
    let result = run_phases(shell, &mut phases);
    phases.print();
    result
}

fn run_phases(shell: &Shell, phases: &mut Phases) -> Result<()> {
    phases.run("rustfmt", || lints::formatting(shell))?;
    let binary = phases.run("the build, beside the downloads", || build_and_download(shell))?;
    phases.run("shellcheck", || lints::scripts(shell))?;
    phases.run("the package and the ban tools", || add_fixtures(shell, &binary))?;
    let tests = selection::of_this_release(shell, &binary, &[])?;
    let on_host = HostTests::new(shell, &binary, tests, Extent::Short)?;

    // A guest's clock counts instructions, so other work can go on beside it.
    let guests = phases.run("starting the guests", || start_guests(shell, &binary))?;
    phases.run("cargo check and clippy, beside the guests", || lints::rust(shell))?;
    phases.run("the tests that need no kernel", || {
        Ok(cmd!(shell, "cargo test --locked --workspace --exclude limiter-tests").run()?)
    })?;
    phases.run("kernel tests, side by side", || on_host.run_side_by_side())?;
    phases.run("waiting for the guests", || guests.finish(shell))?;
    phases.run("kernel tests, alone", || on_host.run_alone())
}

fn build_and_download(shell: &Shell) -> Result<PathBuf> {
    thread::scope(|scope| {
        let downloads = scope.spawn(|| {
            let shell = crate::shell()?;
            let programs = [PROGRAMS, lints::PROGRAMS, ban_tools::PROGRAMS].concat();
            setup::require_programs(&shell, &programs)?;
            vm::prepare(&shell, Kernel::Oldest)
        });
        let binary = build_kernel_tests(shell);
        downloads.join().expect("the downloads panicked")?;
        binary
    })
}

fn start_guests(shell: &Shell, binary: &Path) -> Result<vm::Running> {
    let filters = [samples::NOT_ON_HOSTS, samples::EACH_STAGE].concat();
    vm::start(shell, Kernel::Oldest, binary, selection::of_this_release(shell, binary, &filters)?)
}

/// Builds as the user, and runs only the test binary as root.
pub fn kernel_tests(shell: &Shell, filter: &str) -> Result<()> {
    setup::require_programs(shell, PROGRAMS)?;
    let binary = build_kernel_tests(shell)?;
    let tests = selection::of_this_release(shell, &binary, &[filter])?;
    ensure!(!tests.is_empty(), "no kernel test of this release matches {filter}");
    if tests.iter().any(|test| selection::needs_guest(test)) {
        eprintln!("SKIPPED: the tests that need a guest, which `cargo xtask vm {filter}` runs");
    }
    add_fixtures(shell, &binary)?;
    HostTests::new(shell, &binary, tests, Extent::Short)?.run()
}

/// Puts the package, fail2ban and CrowdSec where the tests look for them.
fn add_fixtures(shell: &Shell, binary: &Path) -> Result<()> {
    let outputs = outputs_beside(binary)?;
    package::build(shell, &outputs.join("limiter"), None, &outputs.join("package"))?;
    ban_tools::unpack(shell, outputs)
}

/// The directory that holds `limiter` and all else that the test binary runs.
pub fn outputs_beside(binary: &Path) -> Result<&Path> {
    binary.ancestors().nth(2).context("the tests are outside the target directory")
}

/// Also builds the `limiter` that they run.
pub fn build_kernel_tests(shell: &Shell) -> Result<PathBuf> {
    setup::executable(cargo(shell).args(["test", "--locked", "--workspace", "--no-run"]), "kernel")
}
