//! The tests that run an earlier release's binary beside this one.

use anyhow::Result;
use xshell::Shell;

use crate::{
    history,
    host::{Extent, HostTests},
    selection, setup, suite,
    vm::{self, Kernel, Outcome},
};

pub fn run(shell: &Shell) -> Result<Outcome> {
    setup::require_programs(shell, suite::PROGRAMS)?;
    let binary = suite::build_kernel_tests(shell)?;
    if !history::earlier_releases(shell, suite::outputs_beside(&binary)?)? {
        eprintln!("SKIPPED: the tests of earlier releases, which need the git history");
        return Ok(Outcome::Skipped);
    }
    let mut tests = selection::matching(shell, &binary, &[selection::WITH_RELEASES])?;
    HostTests::new(shell, &binary, tests.clone(), Extent::Short)?.run()?;

    tests.retain(|test| selection::needs_guest(test));
    // One from before tcx and one with it.
    for kernel in [Kernel::Oldest, Kernel::Recent] {
        vm::start(shell, kernel, &binary, tests.clone())?.finish(shell)?;
    }
    Ok(Outcome::Passed)
}
