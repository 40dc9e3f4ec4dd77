//! The fault tests at their whole length, and the fuzzer.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    cargo,
    host::{Extent, HostTests},
    selection, setup, suite, vm, workspace,
};

const FAULT_TESTS: &[&str] = &["stress::", "binary::cluster_restarts::"];

const SECONDS_FOR_EACH_PARSER: u32 = 60;

/// Adds libFuzzer's counters. As a wrapper, it leaves the dependencies as they were built.
const INSTRUMENT: &str = r#"#!/bin/sh
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares
"#;

pub fn faults(shell: &Shell) -> Result<()> {
    setup::require_programs(shell, suite::PROGRAMS)?;
    let binary = suite::build_kernel_tests(shell)?;
    let tests = selection::of_this_release(shell, &binary, FAULT_TESTS)?;
    HostTests::new(shell, &binary, tests, Extent::Whole)?.run()?;
    let _whole_length = shell.push_env("LIMITER_STRESS", "1");
    vm::run(shell, vm::Kernel::Oldest, &["stress::leaks::with_fq::"]).map(drop)
}

/// A finding is written among the inputs, where the suite runs it from then on.
pub fn fuzz(shell: &Shell) -> Result<()> {
    let fuzzer = build_fuzzer(shell)?;
    for inputs in shell.read_dir("tests/fuzz/inputs")? {
        let name = inputs.file_name().context("a directory has a name")?;
        let corpus = shell.create_dir(workspace().join("target/fuzz").join(name))?;
        let seconds = SECONDS_FOR_EACH_PARSER.to_string();
        cmd!(
            shell,
            "{fuzzer} {corpus} {inputs} -artifact_prefix={inputs}/ -max_total_time={seconds}"
        )
        .args(["-timeout=5", "-max_len=1024", "-verbosity=0", "-print_final_stats=1"])
        .env("LIMITER_FUZZ", name)
        .run()?;
    }
    Ok(())
}

fn build_fuzzer(shell: &Shell) -> Result<PathBuf> {
    setup::require_programs(shell, &[("c++", "g++")])?;
    let wrapper = setup::tools_dir().join("instrument");
    shell.write_file(&wrapper, INSTRUMENT)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    let build = cargo(shell)
        .args(["test", "--locked", "--workspace", "--no-run", "--test=fuzz"])
        .arg("--features=limiter-tests/fuzz,libfuzzer-sys/link_libfuzzer")
        .env("RUSTC_WORKSPACE_WRAPPER", wrapper);
    setup::executable(build, "fuzz")
}
