//! Boots systemd in a guest, to run the package and its units as a host would.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::{
    Kernel, Outcome,
    guest::{COUNTED_CLOCK, Machine, all_pass},
    root::{JOB_UNIT, Root},
    system,
};
use crate::{arch::Arch, history, package, setup, suite};

const PACKAGES: &[&str] = &["dpkg", "redis-server", "systemd", "udev"];

/// The modules of `with_systemd` that each boot runs, in order.
const BOOTS: [&[&str]; 2] = [&["before_reboot"], &["after_reboot", "running"]];

/// Where the tests and their packages are in the guest.
const TESTS: &str = "opt/tests";

/// It runs once the boot is over. QEMU stops at the reboot, and is started again on the same disk.
/// What the job leaves running, which is traffic, lasts until every unit has stopped.
const JOB: &str = "[Unit]\n\
                   Wants=multi-user.target\n\
                   After=multi-user.target\n\
                   SuccessAction=reboot\n\
                   FailureAction=reboot\n\
                   [Service]\n\
                   ExecStart=/bin/sh /job\n\
                   KillMode=process\n\
                   StandardOutput=tty\n";

/// One from before tcx and one with it, as each asks something else of the units' capabilities.
const KERNELS: [Kernel; 2] = [Kernel::Oldest, Kernel::Recent];

pub fn run(shell: &Shell) -> Result<Outcome> {
    let machines = KERNELS.into_iter().map(|kernel| Machine::prepare(shell, kernel));
    let Some(machines) = machines.collect::<Result<Option<Vec<_>>>>()? else {
        return Ok(Outcome::Skipped);
    };
    setup::require_programs(shell, &[("mke2fs", "e2fsprogs"), ("strip", "binutils")])?;
    let files = shell.create_temp_dir()?;
    let tree = files.path().join("tree");
    let system = system::unpack(shell, Arch::Amd64, PACKAGES)?;
    cmd!(shell, "cp -a {system} {tree}").quiet().run()?;
    shell.write_file(tree.join("etc/systemd/system").join(JOB_UNIT), JOB)?;
    // It would take the console from the job.
    cmd!(shell, "ln -s /dev/null {tree}/etc/systemd/system/getty.target").quiet().run()?;
    let mut flags = "--include-ignored --test-threads=1 --color=never".to_owned();
    if !add_tests(shell, &shell.create_dir(tree.join(TESTS))?)? {
        eprintln!("SKIPPED: the upgrade of the package, which needs the git history");
        flags += " --skip=the_previous_release";
    }
    let disks = KERNELS.into_iter().map(|kernel| make_disk(shell, &tree, kernel));
    let disks = disks.collect::<Result<Vec<_>>>()?;

    for modules in BOOTS {
        let run =
            |module| format!("/{TESTS}/kernel {flags} with_systemd::{module}:: || failed=1; ");
        let runs: String = modules.iter().map(run).collect();
        let job = format!(
            "{runs} [ -z \"$failed\" ] || ! journalctl --boot --unit='limiter*' --lines=100"
        );
        let guests = machines
            .iter()
            .zip(&disks)
            .map(|(machine, disk)| machine.boot(shell, disk, COUNTED_CLOCK, &job));
        ensure!(all_pass(shell, guests.collect::<Result<_>>()?)?, "the tests of the units failed");
    }
    Ok(Outcome::Passed)
}

/// Adds the tests and the packages that they install. Gives false if there is no previous one.
fn add_tests(shell: &Shell, destination: &Path) -> Result<bool> {
    let tests = suite::build_kernel_tests(shell)?;
    let outputs = tests.ancestors().nth(2).context("the tests are outside the target directory")?;
    cmd!(shell, "strip -o {destination}/kernel {tests}").quiet().run()?;
    cmd!(shell, "ln -s /usr/bin/limiter {destination}/limiter").quiet().run()?;
    let staging = shell.create_temp_dir()?;
    let limiter = staging.path().join("limiter");
    let packages = staging.path().join("packages");
    // Debug information is most of a binary, and slow to unpack under emulation.
    cmd!(shell, "strip -o {limiter} {outputs}/limiter").quiet().run()?;
    let deb = package::build(shell, &limiter, None, &packages)?;
    shell.copy_file(&deb, destination.join("limiter.deb"))?;
    if !history::earlier_releases(shell, outputs)? {
        return Ok(false);
    }

    // The previous package is today's with the binary, the units and the scripts of that release.
    history::extract(shell, history::PREVIOUS, staging.path())?;
    let _in_staging = shell.push_dir(staging.path());
    cmd!(shell, "dpkg-deb --raw-extract {deb} old").quiet().run()?;
    cmd!(shell, "strip -o old/usr/bin/limiter {outputs}/limiter-previous").quiet().run()?;
    shell.remove_path("old/usr/lib")?;
    shell.create_dir("old/usr/lib/systemd/system")?;
    cmd!(shell, "cp -R packaging/systemd/. old/usr/lib/systemd/system").quiet().run()?;
    cmd!(shell, "cp -R packaging/debian/. old/DEBIAN").quiet().run()?;
    cmd!(
        shell,
        "dpkg-deb --root-owner-group -Znone --build old {destination}/limiter-previous.deb"
    )
    .quiet()
    .ignore_stdout()
    .run()?;
    Ok(true)
}

fn make_disk(shell: &Shell, tree: &Path, kernel: Kernel) -> Result<Root> {
    let image = tree.with_file_name(format!("{kernel}.ext4"));
    let mke2fs = setup::find("mke2fs");
    let mke2fs = mke2fs.context("mke2fs is not installed")?;
    cmd!(shell, "{mke2fs} -q -t ext4 -d {tree} {image} 1G").quiet().ignore_stdout().run()?;
    Ok(Root::Disk(image))
}
