//! Builds earlier releases, whose state this one must take over and whose speed it must keep.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

/// The release that the benchmark and the upgrade of the package start from.
pub const PREVIOUS: &str = "7c2959b";

/// The name that the tests know each binary by, and its commit.
const RELEASES: [(&str, &str); 2] =
    [("limiter-previous", PREVIOUS), ("limiter-1f3b79a", "1f3b79a")];

/// Copies those binaries into `destination`. Gives false in a checkout without its history.
pub fn earlier_releases(shell: &Shell, destination: &Path) -> Result<bool> {
    for (name, commit) in RELEASES {
        let revision = format!("{commit}^{{commit}}");
        let found = cmd!(shell, "git rev-parse --verify --quiet {revision}").ignore_stderr().read();
        let Ok(commit) = found else { return Ok(false) };
        let binary = setup::tools_dir().join(format!("limiter-{commit}"));
        if !binary.exists() {
            build(shell, &commit, &binary)?;
        }
        shell.copy_file(binary, destination.join(name))?;
    }
    Ok(true)
}

/// Writes the files of a commit into a directory.
pub fn extract(shell: &Shell, commit: &str, directory: &Path) -> Result<()> {
    cmd!(shell, "git archive -o {directory}/source.tar {commit}").quiet().run()?;
    // With today's dates, so that cargo does not take one release's crates for another's.
    Ok(cmd!(shell, "tar -xmf {directory}/source.tar -C {directory}").quiet().run()?)
}

fn build(shell: &Shell, commit: &str, binary: &Path) -> Result<()> {
    eprintln!("Building an earlier release, under target/tools: {commit}");
    let checkout = shell.create_temp_dir()?;
    extract(shell, commit, checkout.path())?;
    let _in_checkout = shell.push_dir(checkout.path());
    // The releases share most of their dependencies.
    let target = shell.create_dir(setup::tools_dir().join("earlier-releases"))?;
    let build = cmd!(shell, "cargo build --quiet --locked --bin limiter --target-dir {target}")
        .envs([("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")]);
    Ok(shell.copy_file(setup::executable(build, "limiter")?, binary)?)
}
