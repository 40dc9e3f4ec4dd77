//! Runs kernel tests on this machine's own kernel.

mod alone;
mod runner;

use std::{path::Path, thread::available_parallelism};

use anyhow::Result;
use xshell::Shell;

pub use self::runner::Extent;
use self::runner::Runner;
use crate::{selection, setup};

pub struct HostTests<'a> {
    runner: Runner<'a>,
    side_by_side: Vec<String>,
    alone: Vec<String>,
}

impl<'a> HostTests<'a> {
    /// Those of `tests` that this machine can run.
    pub fn new(
        shell: &Shell,
        binary: &'a Path,
        mut tests: Vec<String>,
        extent: Extent,
    ) -> Result<Self> {
        alone::check_against(&selection::matching(shell, binary, &[])?)?;
        tests.retain(|test| !selection::needs_guest(test));
        selection::skip_unsupported(&mut tests, selection::host_version()?);
        if has_fq(shell) {
            let notice = "SKIPPED: the tests that need a kernel without fq";
            selection::skip(&mut tests, "without_fq::", notice);
        }
        let (alone, mut side_by_side): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|test| alone::must_run_alone(test));
        // The sweeps are longest and go first, so that no CPU idles at the end.
        side_by_side.sort_by_key(|test| !test.starts_with("stress::"));
        Ok(Self { runner: Runner { binary, extent }, side_by_side, alone })
    }

    pub fn run(&self) -> Result<()> {
        let side_by_side = self.run_side_by_side();
        self.run_alone().and(side_by_side)
    }

    /// Most of a test's time is the verifier's, so one test more than there are CPUs fills them.
    pub fn run_side_by_side(&self) -> Result<()> {
        self.runner.run(&self.side_by_side, available_parallelism()?.get() + 1)
    }

    pub fn run_alone(&self) -> Result<()> {
        self.runner.run(&self.alone, 1)
    }
}

fn has_fq(shell: &Shell) -> bool {
    let probe =
        setup::as_root(shell, "unshare").args("--net tc qdisc add dev lo root fq".split(' '));
    probe.quiet().ignore_stderr().run().is_ok()
}
