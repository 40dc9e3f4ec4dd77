//! What takes too long for every change: each kernel, each processor, the units under systemd, and
//! earlier releases.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::Shell;

use crate::{
    releases,
    vm::{
        self, Kernel, Outcome,
        samples::{COMBINATIONS, DATA_PATH, EACH_STAGE, NOT_ON_HOSTS},
    },
};

/// No other kernel that the tests meet has tcx together with `fq` and the stacked devices.
const WITH_TCX: &[&str] =
    &["with_tcx::", "with_fq::", "with_stacked_devices::", "--skip=over_tcp::"];

/// Another JIT compiler and the object with barriers, so arithmetic and the table are checked again.
const ON_ARM64: &[&str] =
    &["bytecode::bucket::", "bytecode::model::", "bytecode::offline::", "bytecode::table::"];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    #[value(name = "6.1")]
    Oldest,
    #[value(name = "6.12")]
    Recent,
    #[value(name = "6.12-rt")]
    RealTime,
    Arm64,
    Units,
    Releases,
}

/// Runs the parts, or all if none is named. One that fails does not stop the rest.
pub fn run(shell: &Shell, parts: &[Part]) -> Result<()> {
    let parts = if parts.is_empty() { Part::value_variants() } else { parts };
    let mut summary = String::new();
    let mut all_passed = true;
    for part in parts {
        let started = Instant::now();
        let outcome = match part.run(shell) {
            Ok(Outcome::Passed) => "passed".into(),
            Ok(Outcome::Skipped) => "SKIPPED".into(),
            Err(error) => {
                all_passed = false;
                format!("FAILED: {error:#}")
            }
        };
        let name = part.to_possible_value().unwrap_or_default();
        summary +=
            &format!("{:8} {:4} s  {outcome}\n", name.get_name(), started.elapsed().as_secs());
    }
    print!("{summary}");
    ensure!(all_passed, "the matrix failed");
    Ok(())
}

impl Part {
    fn run(self, shell: &Shell) -> Result<Outcome> {
        let (kernel, more) = match self {
            Self::Oldest => (Kernel::Oldest, [NOT_ON_HOSTS, DATA_PATH].concat()),
            Self::Recent => (Kernel::Recent, WITH_TCX.to_vec()),
            Self::RealTime => (Kernel::RealTime, Vec::new()),
            Self::Arm64 => (Kernel::Arm64, ON_ARM64.to_vec()),
            Self::Units => return vm::units::run(shell),
            Self::Releases => return releases::run(shell),
        };
        vm::run(shell, kernel, &[EACH_STAGE, COMBINATIONS, &more].concat())
    }
}
