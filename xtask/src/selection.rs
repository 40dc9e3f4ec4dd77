//! Which kernel tests can run where. The name of a test's module says what it needs.

use std::{ops::Range, path::Path};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// The first two numbers of a kernel's release.
pub type Version = (u32, u32);

const FIRST: Version = (0, 0);
const LAST: Version = (u32::MAX, 0);

/// Each module that needs certain kernels, those kernels, and the same in words.
const BY_VERSION: [(&str, Range<Version>, &str); 3] = [
    ("with_tcx::", (6, 6)..LAST, "Linux 6.6 or later"),
    ("without_tcx::", FIRST..(6, 6), "a Linux before 6.6"),
    ("split_frames::", (6, 18)..LAST, "Linux 6.18 or later"),
];

/// These need kernel modules, devices or a whole system that only a guest is sure to have.
const GUESTS_ONLY: [&str; 4] =
    ["with_fq::", "with_stacked_devices::", "with_virtio::", "with_systemd::"];

/// These need binaries that take minutes to build, and the git history to build them from.
pub const WITH_RELEASES: &str = "with_releases::";

/// The names of the tests that libtest's filters match.
pub fn matching(shell: &Shell, binary: &Path, filters: &[&str]) -> Result<Vec<String>> {
    let listed = cmd!(shell, "{binary} --list {filters...}").read()?;
    Ok(listed.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

/// The same, without those that need an earlier release.
pub fn of_this_release(shell: &Shell, binary: &Path, filters: &[&str]) -> Result<Vec<String>> {
    let mut tests = matching(shell, binary, filters)?;
    let notice =
        format!("SKIPPED: the {WITH_RELEASES} tests, which `cargo xtask matrix releases` runs");
    skip(&mut tests, WITH_RELEASES, &notice);
    Ok(tests)
}

pub fn needs_guest(test: &str) -> bool {
    GUESTS_ONLY.iter().any(|module| test.contains(module))
}

/// Takes out a module's tests, and prints the notice if there were any.
pub fn skip(tests: &mut Vec<String>, module: &str, notice: &str) {
    if tests.extract_if(.., |test| test.contains(module)).count() > 0 {
        eprintln!("{notice}");
    }
}

pub fn skip_unsupported(tests: &mut Vec<String>, version: Version) {
    for (module, notice) in unsupported(version) {
        skip(tests, module, &notice);
    }
}

pub fn host_version() -> Result<Version> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    version_of(&release).with_context(|| format!("cannot read the kernel's release, {release}"))
}

/// The modules that cannot run on a kernel, each with a line that says so.
fn unsupported(version: Version) -> impl Iterator<Item = (&'static str, String)> {
    let (major, minor) = version;
    let unmet = BY_VERSION.into_iter().filter(move |(_, kernels, _)| !kernels.contains(&version));
    unmet.map(move |(module, _, need)| {
        (module, format!("SKIPPED on Linux {major}.{minor}: the {module} tests, which need {need}"))
    })
}

fn version_of(release: &str) -> Option<Version> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

#[test]
fn a_kernel_skips_only_what_it_cannot_run() {
    for (release, skipped) in [
        ("6.1.0-59-amd64", &["with_tcx::", "split_frames::"][..]),
        ("6.6-rc1", &["without_tcx::", "split_frames::"]),
        ("6.12.122+deb12-rt-amd64", &["without_tcx::", "split_frames::"]),
        ("7.3.0", &["without_tcx::"]),
    ] {
        let modules = unsupported(version_of(release).unwrap()).map(|(module, _)| module);
        assert_eq!(modules.collect::<Vec<_>>(), skipped, "{release}");
    }
}
