//! Runs kernel tests on Debian's Linux 6.1, the oldest kernel that limiter supports.
//!
//! A guest is emulated, has no network, and sees this machine's files read-only.

mod image;

use std::{
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Result, ensure};
use xshell::{Shell, TempDir, cmd};

use crate::{setup, suite};

/// Emulation is too slow for tests that flood or race.
const DEFAULT_TESTS: &[&str] = &[
    "bytecode::",
    "a_flooder_is_held",
    "jumbo_frames",
    "a_tun_device",
    "a_capture_holds",
    "egress::",
    "replies::",
    "with_fq::",
    "--skip=two_cpus",
];

/// Counts two nanoseconds for each instruction, so that a busy machine does not starve the guest.
const COUNTED_CLOCK: &str = "shift=1";

/// Also skips idle time, so that no stall of this machine shows in a rate. The first reading of a
/// file can then seem to take seconds, which other tests could not bear.
const TCP_CLOCK: &str = "shift=1,sleep=off";

/// Retpolines and the clearing of each allocation are slow to emulate. A steady tick keeps each
/// skip of idle time short.
const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 loglevel=1 panic=-1 mitigations=off init_on_alloc=0 nohz=off";

const PASSED: &str = "the guest's tests passed";

pub fn run(shell: &Shell, filters: &[String]) -> Result<()> {
    setup::require_programs(shell, &[("qemu-system-x86_64", "qemu-system-x86"), ("cpio", "cpio")])?;
    setup::require_programs(shell, suite::PROGRAMS)?;
    let tests = suite::build_kernel_tests(shell)?;
    let Some(unpacked) = image::unpack_packages(shell)? else {
        eprintln!("SKIPPED: the tests on Linux 6.1, which need Debian 12's packages for amd64");
        return Ok(());
    };
    let defaults = if filters.is_empty() { DEFAULT_TESTS } else { &[] };
    let listed = cmd!(shell, "{tests} --list {filters...} {defaults...}").read()?;
    let (over_tcp, others): (Vec<_>, Vec<_>) = listed
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
        .partition(|name| name.contains("::over_tcp::"));
    ensure!(over_tcp.len() + others.len() > 0, "no test matches {}", filters.join(" "));

    let extent = shell.var_os("LIMITER_STRESS").map_or("", |_| "LIMITER_STRESS=1");
    let output = if filters.iter().any(|flag| flag == "--nocapture") { "--nocapture" } else { "" };
    let mut guests = Vec::new();
    for (names, clock) in [(others, COUNTED_CLOCK), (over_tcp, TCP_CLOCK)] {
        if !names.is_empty() {
            // Tests wait only so long for iperf3 to start, so its files are read beforehand.
            let job = format!(
                "iperf3 --version > /dev/null; {extent} '{}' --include-ignored --test-threads=1 \
                 --color=never {output} --exact {} && echo \"{PASSED}\"",
                tests.display(),
                names.join(" ")
            );
            guests.push(Guest::boot(shell, &unpacked, clock, &job)?);
        }
    }
    let mut all_passed = true;
    for guest in guests {
        let console = guest.finish(shell)?;
        println!("{console}");
        all_passed &= console.contains(PASSED);
    }
    ensure!(all_passed, "the tests failed on Linux 6.1");
    Ok(())
}

struct Guest {
    qemu: Child,
    files: TempDir,
}

impl Guest {
    fn boot(shell: &Shell, unpacked: &Path, clock: &str, job: &str) -> Result<Self> {
        let files = shell.create_temp_dir()?;
        let [kernel, initramfs] = image::boot_files(shell, unpacked, files.path(), job)?;
        let qemu = Command::new("timeout")
            .args("--foreground 1200 qemu-system-x86_64 -accel tcg -m 2048 -nic none".split(' '))
            .args(["-no-reboot", "-nodefaults", "-display", "none", "-serial", "file:console"])
            .args(["-icount", clock, "-append", KERNEL_ARGUMENTS])
            .args([
                "-virtfs",
                "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
            ])
            .args([Path::new("-kernel"), &kernel, Path::new("-initrd"), &initramfs])
            .current_dir(files.path())
            .stdin(Stdio::null())
            .spawn()?;
        Ok(Self { qemu, files })
    }

    /// Waits for the guest to power off, and gives what it printed.
    fn finish(mut self, shell: &Shell) -> Result<String> {
        self.qemu.wait()?;
        Ok(shell.read_file(self.files.path().join("console"))?.replace('\r', ""))
    }
}
