//! Makes sure that pins go to a BPF filesystem that will outlive the command.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result, bail};
use procfs::{
    FromRead,
    process::{MountInfo, MountInfos, Process},
};
use rustix::{
    fs::{major, minor, statfs},
    mount::{MountFlags, mount},
};

use crate::problem::Problem;

const STANDARD_MOUNT: &str = "/sys/fs/bpf";

const INIT_MOUNTS: &str = "/proc/1/mountinfo";

const ELSEWHERE: &str = "under `ip netns exec`, which hides /sys/fs/bpf, use `nsenter --net=/run/netns/NAME` \
                         instead, or give --pin-dir on a bpffs that was mounted outside";

pub enum Durability {
    Lasting,
    /// The standard one is missing, and would last if it were mounted.
    Mountable,
    /// It lasts only as long as some other processes do, as this warning says.
    Borrowed(String),
}

/// Mounts the standard bpffs if that is needed, and gives any warning.
pub fn prepare(pin_dir: &Path) -> Result<Option<String>> {
    match durability(pin_dir)? {
        Durability::Lasting => Ok(None),
        Durability::Borrowed(warning) => Ok(Some(warning)),
        Durability::Mountable => {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            mount("bpf", STANDARD_MOUNT, "bpf", flags, c"mode=700")
                .with_context(|| format!("cannot mount a BPF filesystem on {STANDARD_MOUNT}"))?;
            Ok(None)
        }
    }
}

pub fn durability(pin_dir: &Path) -> Result<Durability> {
    let pin_dir = std::path::absolute(pin_dir)?;
    let nearest = pin_dir.ancestors().find(|path| path.exists()).unwrap_or(Path::new("/"));
    if statfs(nearest)?.f_type as u32 != libc::BPF_FS_MAGIC as u32 {
        if nearest == Path::new(STANDARD_MOUNT) && shares_mounts_with_init()? {
            return Ok(Durability::Mountable);
        }
        bail!(Problem::new(
            format!(
                "{pin_dir:?} is not on a BPF filesystem, so the limit would end with this command"
            ),
            format!("mount one with `mount -t bpf bpf {STANDARD_MOUNT}`; {ELSEWHERE}"),
        ));
    }

    let device = fs::metadata(nearest)?.dev();
    let device = format!("{}:{}", major(device), minor(device));
    let is_it = |mount: &MountInfo| mount.majmin == device;
    let of_init = mounts(INIT_MOUNTS);
    // `hidepid` can hide init even from root, and that is no evidence against the mount.
    let is_init_hidden = of_init.is_empty();
    if is_init_hidden || of_init.iter().any(is_it) {
        return Ok(Durability::Lasting);
    }
    let holder = procfs::process::all_processes()?
        .flatten()
        .filter(|process| process.pid as u32 != std::process::id())
        .flat_map(|process| process.tasks().into_iter().flatten().flatten())
        .find(|task| {
            mounts(&format!("/proc/{}/task/{}/mountinfo", task.pid, task.tid)).iter().any(is_it)
        });
    match holder {
        Some(task) => Ok(Durability::Borrowed(format!(
            "{pin_dir:?} is in a private mount namespace, and the limit ends when the last process there \
             (such as {}) does",
            task.pid
        ))),
        None => bail!(Problem::new(
            format!(
                "the BPF filesystem of {pin_dir:?} will vanish with this command, and the limit with it"
            ),
            ELSEWHERE,
        )),
    }
}

fn shares_mounts_with_init() -> Result<bool> {
    // A mount's id is different in every namespace that has a copy of it.
    let ours = Process::myself()?.mountinfo()?;
    let init = mounts(INIT_MOUNTS);
    Ok(init.iter().any(|theirs| ours.iter().any(|mount| mount.mnt_id == theirs.mnt_id)))
}

/// Nothing, for a process that has gone or is hidden.
fn mounts(mountinfo: &str) -> Vec<MountInfo> {
    MountInfos::from_file(mountinfo).map_or_else(|_| Vec::new(), |mounts| mounts.0)
}
