//! Every lint and every test.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{DEMO_BUILD, ban_tools, bpf, cargo, history, package, selection, setup, vm};

/// What the kernel tests run, and the Debian package of each.
pub const PROGRAMS: &[(&str, &str)] = &[
    ("ip", "iproute2"),
    ("ethtool", "ethtool"),
    ("nft", "nftables"),
    ("iperf3", "iperf3"),
    ("tmux", "tmux"),
    ("strace", "strace"),
    ("redis-server", "redis-server"),
    ("openssl", "openssl"),
    ("ping", "iputils-ping"),
    ("tcpdump", "tcpdump"),
    ("prometheus", "prometheus"),
    ("systemd-analyze", "systemd"),
];

pub fn run(shell: &Shell) -> Result<()> {
    setup::require_component(shell, "fmt", "rustfmt")?;
    setup::require_component(shell, "clippy", "clippy")?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    setup::require_programs(shell, &[("shellcheck", "shellcheck")])?;
    cmd!(shell, "shellcheck .ci/run packaging/crowdsec/crowdsec-sync")
        .args(shell.read_dir("packaging/debian")?)
        .run()?;
    cmd!(shell, "cargo check --locked --workspace --all-targets --all-features").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    cmd!(shell, "cargo clippy --locked {DEMO_BUILD...} -- -D warnings").run()?;
    bpf::cargo(shell, "clippy")?.args(["--", "-D", "warnings"]).run()?;
    cmd!(shell, "cargo test --locked --workspace --exclude limiter-tests").run()?;
    kernel_tests(shell, "")?;
    vm::run(shell, vm::Kernel::Oldest, &[]).map(drop)
}

/// Builds as the user, and runs only the test binary as root.
pub fn kernel_tests(shell: &Shell, filter: &str) -> Result<()> {
    setup::require_programs(shell, PROGRAMS)?;
    let tests = build_kernel_tests(shell)?;
    let outputs = tests.ancestors().nth(2).context("the tests are outside the target directory")?;
    package::build(shell, &outputs.join("limiter"), None, &outputs.join("package"))?;
    ban_tools::unpack(shell, outputs)?;
    // One at a time: floods in one test would starve the clocks of another.
    let mut run =
        setup::as_root(shell, &tests).args(["--include-ignored", "--test-threads=1", filter]);
    if !history::earlier_releases(shell, outputs)? {
        eprintln!("SKIPPED: the tests of earlier releases, which need the git history");
        run = run.arg("--skip=with_releases::");
    }
    run = run.args(host_skips()?);
    let probe =
        setup::as_root(shell, "unshare").args("--net tc qdisc add dev lo root fq".split(' '));
    if probe.quiet().ignore_stderr().run().is_ok() {
        eprintln!("SKIPPED: the tests that need a kernel without fq");
        run = run.arg("--skip=without_fq::");
    }
    run.run()?;
    Ok(())
}

/// The flags that leave out what only a guest runs, and what this machine's kernel cannot.
pub fn host_skips() -> Result<Vec<String>> {
    let mut modules = selection::GUESTS_ONLY.to_vec();
    for (module, notice) in selection::unsupported(selection::host_version()?) {
        eprintln!("{notice}");
        modules.push(module);
    }
    Ok(modules.iter().map(|module| format!("--skip={module}")).collect())
}

/// Also builds the `limiter` that they run.
pub fn build_kernel_tests(shell: &Shell) -> Result<PathBuf> {
    setup::executable(cargo(shell).args(["test", "--locked", "--workspace", "--no-run"]), "kernel")
}
