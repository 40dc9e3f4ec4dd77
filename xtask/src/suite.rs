//! Every lint and every test.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{bpf, cargo, setup, vm};

pub fn run(shell: &Shell) -> Result<()> {
    setup::require_component(shell, "fmt", "rustfmt")?;
    setup::require_component(shell, "clippy", "clippy")?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo check --locked --workspace --all-targets --all-features").run()?;
    cmd!(shell, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    bpf::cargo(shell, "clippy")?.args(["--", "-D", "warnings"]).run()?;
    cmd!(shell, "cargo test --locked --workspace --exclude limiter-tests").run()?;
    kernel_tests(shell, "")?;
    vm::run(shell, &[])
}

/// Builds as the user, and runs only the test binary as root.
pub fn kernel_tests(shell: &Shell, filter: &str) -> Result<()> {
    setup::require_programs(
        shell,
        &[("ip", "iproute2"), ("ethtool", "ethtool"), ("iperf3", "iperf3"), ("tmux", "tmux")],
    )?;
    let tests = build_kernel_tests(shell)?;
    // One at a time: floods in one test would starve the clocks of another.
    setup::as_root(shell, tests).args(["--include-ignored", "--test-threads=1", filter]).run()?;
    Ok(())
}

/// Also builds the `limiter` that they run.
pub fn build_kernel_tests(shell: &Shell) -> Result<PathBuf> {
    setup::executable(cargo(shell).args(["test", "--locked", "--workspace", "--no-run"]), "kernel")
}
