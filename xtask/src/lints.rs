//! The checks that read the source and run none of it.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::Result;
use walkdir::{DirEntry, WalkDir};
use xshell::{Shell, cmd};

use crate::{DEMO_FEATURES, bpf, setup, workspace};

pub const PROGRAMS: &[(&str, &str)] = &[("shellcheck", "shellcheck")];

pub fn formatting(shell: &Shell) -> Result<()> {
    setup::require_component(shell, "fmt", "rustfmt")?;
    Ok(cmd!(shell, "cargo fmt --all --check").run()?)
}

pub fn scripts(shell: &Shell) -> Result<()> {
    Ok(cmd!(shell, "shellcheck").args(shell_scripts()?).run()?)
}

pub fn rust(shell: &Shell) -> Result<()> {
    setup::require_component(shell, "clippy", "clippy")?;
    let everything = ["--workspace", "--all-targets", "--all-features"];
    cmd!(shell, "cargo check --locked {everything...}").run()?;
    cmd!(shell, "cargo clippy --locked {everything...} -- -D warnings").run()?;
    // Not in the demo's profile, which would check every dependency again.
    cmd!(shell, "cargo clippy --locked {DEMO_FEATURES...} -- -D warnings").run()?;
    Ok(bpf::cargo(shell, "clippy")?.args(["--", "-D", "warnings"]).run()?)
}

/// Searches the files themselves, as a source archive has no git to list them.
fn shell_scripts() -> Result<Vec<PathBuf>> {
    let mut scripts = Vec::new();
    for entry in WalkDir::new(workspace()).sort_by_file_name().into_iter().filter_entry(is_source) {
        let entry = entry?;
        if entry.file_type().is_file() && is_shell_script(entry.path())? {
            scripts.push(entry.path().strip_prefix(workspace())?.to_owned());
        }
    }
    Ok(scripts)
}

fn is_source(entry: &DirEntry) -> bool {
    let is_cache = entry.file_name() == "target" || entry.path().join("CACHEDIR.TAG").exists();
    entry.depth() == 0 || !(is_cache || entry.file_name() == ".git")
}

fn is_shell_script(path: &Path) -> Result<bool> {
    let mut first_line = Vec::new();
    BufReader::new(File::open(path)?).read_until(b'\n', &mut first_line)?;
    let first_line = String::from_utf8_lossy(&first_line);
    let mut words = first_line.trim_end().split(['/', ' ']);
    let names_a_shell = words.any(|word| matches!(word, "sh" | "bash" | "dash"));
    let has_extension = path.extension().is_some_and(|extension| extension == "sh");
    Ok(has_extension || (first_line.starts_with("#!") && names_a_shell))
}

#[test]
fn a_shell_script_is_known_by_its_first_line() {
    let scripts = shell_scripts().unwrap();
    for script in [".ci/run", "packaging/crowdsec/crowdsec-sync", "packaging/debian/postinst"] {
        assert!(scripts.contains(&script.into()), "{script} is not in {scripts:?}");
    }
    assert!(!scripts.contains(&"README.md".into()));
}
