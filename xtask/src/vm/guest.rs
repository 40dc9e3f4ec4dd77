//! One run of QEMU. A guest is emulated, and has no network outside itself.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use xshell::{Shell, TempDir};

use super::{initramfs, kernel::Kernel, root::Root};
use crate::{arch::Arch, setup};

/// Counts two nanoseconds for each instruction, so that a busy machine does not starve the guest.
pub const COUNTED_CLOCK: &str = "-icount shift=1";

/// Also skips idle time, so that no stall of this machine shows in a rate. The first reading of a
/// file can then seem to take seconds, which other tests could not bear.
pub const TCP_CLOCK: &str = "-icount shift=1,sleep=off";

/// Instructions cannot be counted on two CPUs that run at once.
pub const TWO_CPUS: &str = "-smp 2";

/// Retpolines and the clearing of each allocation are slow to emulate. A steady tick keeps each
/// skip of idle time short. The tunnel modules would put devices in every new namespace, and udev would
/// rename the cards.
const KERNEL_ARGUMENTS: &str = "loglevel=1 panic=-1 mitigations=off init_on_alloc=0 nohz=off fb_tunnels=none \
     net.ifnames=0 systemd.show_status=no";

/// Three cards on one hub. The tests know them by their addresses.
const CARDS: &str = "-netdev hubport,id=a,hubid=0 -netdev hubport,id=b,hubid=0 \
                     -device virtio-net-pci,netdev=a,mac=02:00:00:00:01:00,romfile= \
                     -device virtio-net-pci,netdev=b,mac=02:00:00:00:01:01,romfile= \
                     -netdev hubport,id=c,hubid=0 \
                     -device virtio-net-pci,netdev=c,mac=02:00:00:00:01:02,romfile=,\
                     mrg_rxbuf=off,host_mtu=9000";

/// This only ends a guest that hangs. One that shares its CPU takes several times as long as usual.
const LONGEST_RUN: &str = "45m";

const PASSED: &str = "the guest's tests passed";

/// A kernel that is ready to boot.
pub struct Machine {
    kernel: Kernel,
    unpacked: PathBuf,
}

pub struct Guest {
    qemu: Child,
    files: TempDir,
}

impl Machine {
    /// Installs what the kernel needs, or says why it cannot run here.
    pub fn prepare(shell: &Shell, kernel: Kernel) -> Result<Option<Self>> {
        let Some(unpacked) = kernel.unpack(shell)? else {
            eprintln!("SKIPPED: the {kernel} guest, which needs Debian 12's packages on amd64");
            return Ok(None);
        };
        let qemu = match kernel.arch() {
            Arch::Amd64 => ("qemu-system-x86_64", "qemu-system-x86"),
            Arch::Arm64 => ("qemu-system-aarch64", "qemu-system-arm"),
        };
        setup::require_programs(shell, &[qemu, ("cpio", "cpio"), ("xz", "xz-utils")])?;
        Ok(Some(Self { kernel, unpacked }))
    }

    /// Starts a guest that runs the shell command `job`, and then stops.
    pub fn boot(&self, shell: &Shell, root: &Root, clock: &str, job: &str) -> Result<Guest> {
        let files = shell.create_temp_dir()?;
        let job = format!(
            "export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run\n\
             uname -srm\n\
             {job} && echo \"{PASSED}\"\n"
        );
        let initramfs = files.path().join("initramfs");
        initramfs::write(
            shell,
            &self.unpacked,
            root.modules(),
            [&root.script(), &job],
            &initramfs,
        )?;
        let (board, console) = match self.kernel.arch() {
            Arch::Amd64 => ("-machine pc", "ttyS0"),
            // The processor of AWS's Graviton2 and of Ampere's Altra.
            Arch::Arm64 => ("-machine virt -cpu neoverse-n1", "ttyAMA0"),
        };
        let qemu = Command::new("timeout")
            .args(["--foreground", LONGEST_RUN])
            .arg(format!("qemu-system-{}", self.kernel.arch().machine()))
            .args(board.split(' ').chain(CARDS.split(' ')))
            .args("-accel tcg -m 2048 -no-reboot -nodefaults -display none".split(' '))
            .args(["-serial", "file:console"].into_iter().chain(clock.split(' ')))
            .args(["-append", &format!("console={console} {KERNEL_ARGUMENTS}")])
            .args(root.qemu_arguments())
            .args([Path::new("-kernel"), &self.image(shell)?, Path::new("-initrd"), &initramfs])
            .current_dir(files.path())
            .stdin(Stdio::null())
            .stderr(File::create(files.path().join("errors"))?)
            .spawn()?;
        Ok(Guest { qemu, files })
    }

    fn image(&self, shell: &Shell) -> Result<PathBuf> {
        let is_image = |path: &PathBuf| path.to_string_lossy().contains("/boot/vmlinuz-");
        let files = shell.read_dir(self.unpacked.join("boot"))?;
        files.into_iter().find(is_image).context("the package has no kernel")
    }
}

/// Waits for every guest, even after one has failed.
pub fn all_pass(shell: &Shell, guests: Vec<Guest>) -> Result<bool> {
    guests.into_iter().try_fold(true, |so_far, guest| Ok(guest.finish(shell)? && so_far))
}

impl Guest {
    /// Waits for the guest to stop, prints what it printed, and says whether its job succeeded.
    fn finish(mut self, shell: &Shell) -> Result<bool> {
        let has_failed = !self.qemu.wait()?.success();
        // Otherwise this only warns that the hub leads nowhere.
        if has_failed {
            eprint!("{}", shell.read_file(self.files.path().join("errors"))?);
        }
        let console = shell.read_binary_file(self.files.path().join("console"))?;
        let console = String::from_utf8_lossy(&console).replace('\r', "");
        println!("{console}");
        Ok(console.contains(PASSED))
    }
}

/// A task that fails while a guest runs does not leave it running.
impl Drop for Guest {
    fn drop(&mut self) {
        if matches!(self.qemu.try_wait(), Ok(None)) {
            // `timeout` passes this signal on to QEMU, which it could not do with SIGKILL.
            let _ = kill_process(Pid::from_child(&self.qemu), Signal::TERM);
            let _ = self.qemu.wait();
        }
    }
}
