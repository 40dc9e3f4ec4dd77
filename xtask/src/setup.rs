//! Installs and builds what the tasks need, with sudo only where root is required.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

/// Administrators' programs, which are often not on an ordinary user's path.
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/sbin:/sbin";

/// Where tools that the tasks install for themselves are kept.
pub fn tools_dir() -> PathBuf {
    crate::workspace().join("target/tools")
}

pub fn as_root(shell: &Shell, program: impl AsRef<Path>) -> Cmd<'_> {
    let program = program.as_ref();
    match rustix::process::geteuid().is_root() {
        true => cmd!(shell, "{program}"),
        false => cmd!(shell, "sudo {program}"),
    }
}

pub fn find(program: &str) -> Option<PathBuf> {
    which::which(program).or_else(|_| which::which_in(program, Some(SYSTEM_PATH), "/")).ok()
}

/// Installs the Debian package of each `(program, package)` whose program is missing.
/// A whole path may name any file.
pub fn require_programs(shell: &Shell, wanted: &[(&str, &str)]) -> Result<()> {
    let is_installed = |program: &str| {
        find(program).is_some() || (program.starts_with('/') && Path::new(program).exists())
    };
    let missing: Vec<&str> = wanted
        .iter()
        .filter(|(program, _)| !is_installed(program))
        .map(|(_, package)| *package)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    ensure!(is_installed("apt-get"), "install these packages, then run this again: {names}");
    eprintln!("Installing with apt-get: {names}");
    as_root(shell, "apt-get").args(["update", "-qq"]).run()?;
    as_root(shell, "env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--yes"])
        .arg("--no-install-recommends")
        .args(missing)
        .run()?;
    Ok(())
}

/// Adds a rustup component unless its cargo command already works.
pub fn require_component(shell: &Shell, command: &str, component: &str) -> Result<()> {
    if cmd!(shell, "cargo {command} --version").quiet().ignore_stderr().read().is_err() {
        eprintln!("Installing with rustup: {component}");
        cmd!(shell, "rustup component add {component}").run()?;
    }
    Ok(())
}

/// Builds a binary of the workspace, and gives its path.
pub fn build(shell: &Shell, binary: &str, flags: &[&str]) -> Result<PathBuf> {
    let build = crate::cargo(shell).args(["build", "--locked", "--bin", binary]);
    executable(build.args(flags), binary)
}

/// Runs a cargo build, and gives the executable that it made for the target `name`.
pub fn executable(build: Cmd, name: &str) -> Result<PathBuf> {
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| Some(Path::new(message["executable"].as_str()?).to_owned()))
        .with_context(|| format!("cargo built no executable named {name}"))
}
