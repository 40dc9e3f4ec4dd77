//! Builds the first `limiter` that could attach, whose state every release must take over.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

/// Copies that binary to `destination`. Gives false in a checkout without its history.
pub fn first_release(shell: &Shell, destination: &Path) -> Result<bool> {
    let git = |arguments: &[&str]| cmd!(shell, "git {arguments...}").ignore_stderr().read().ok();
    if git(&["rev-parse", "--is-shallow-repository"]).as_deref() != Some("false") {
        return Ok(false);
    }
    let additions =
        git(&["log", "--diff-filter=A", "--format=%H", "--", "limiter-user/src/cli/attach.rs"]);
    let Some(commit) = additions.as_deref().and_then(|commits| commits.lines().last()) else {
        return Ok(false);
    };

    let binary = setup::tools_dir().join(format!("limiter-{commit}"));
    if !binary.exists() {
        eprintln!("Building the first release, under target/tools: {commit}");
        let checkout = shell.create_temp_dir()?;
        let source = checkout.path();
        cmd!(shell, "git archive -o {source}/source.tar {commit}").quiet().run()?;
        let _in_checkout = shell.push_dir(source);
        cmd!(shell, "tar -xf source.tar").quiet().run()?;
        let build = cmd!(shell, "cargo build --quiet --locked --bin limiter --target-dir target")
            .envs([("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")]);
        shell.create_dir(setup::tools_dir())?;
        shell.copy_file(setup::executable(build, "limiter")?, &binary)?;
    }
    shell.copy_file(binary, destination)?;
    Ok(true)
}
