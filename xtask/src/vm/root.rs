//! What a guest sees as `/`, and how it gets there from its initramfs.

use std::path::{Path, PathBuf};

use crate::workspace;

/// The unit that runs the job, where systemd is the first process.
pub const JOB_UNIT: &str = "limiter-tests.service";

pub enum Root {
    /// This machine's files, read-only.
    Host,
    /// A system for another processor, read-only, with the workspace and the tests in their places.
    Foreign { system: PathBuf, outputs: PathBuf },
    /// The image of a disk that boots systemd, and keeps what is written.
    Disk(PathBuf),
}

impl Root {
    pub fn modules(&self) -> &'static [&'static str] {
        match self {
            Self::Disk(_) => &["virtio_blk", "ext4"],
            _ => &["9pnet_virtio", "9p"],
        }
    }

    pub fn qemu_arguments(&self) -> [String; 2] {
        let share = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
        match self {
            Self::Disk(image) => [
                "-drive".into(),
                format!("if=virtio,format=raw,cache=unsafe,file={}", image.display()),
            ],
            _ => ["-virtfs".into(), share.into()],
        }
    }

    /// The script that mounts it, runs `/job` in it, and stops the guest.
    pub fn script(&self) -> String {
        let top = Path::new("/");
        match self {
            Self::Host => from_host(&[(top, top)]),
            Self::Foreign { system, outputs } => {
                from_host(&[(system, top), (workspace(), workspace()), (outputs, outputs)])
            }
            Self::Disk(_) => format!(
                "/busybox mkdir /new; /busybox mount -t devtmpfs devtmpfs /dev\n\
                 /busybox mount -t ext4 /dev/vda /new\n\
                 /busybox cp /job /new/job\n\
                 exec /busybox switch_root /new /lib/systemd/systemd --unit={JOB_UNIT}"
            ),
        }
    }
}

/// Shows each directory of this machine at a place in the guest.
fn from_host(places: &[(&Path, &Path)]) -> String {
    let bind = |(from, to): &(&Path, &Path)| {
        format!("/busybox mount -o bind '/host{}' '/new{}'\n", from.display(), to.display())
    };
    let binds: String = places.iter().map(bind).collect();
    format!(
        "/busybox mkdir /host /new\n\
         /busybox mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host\n\
         {binds}\
         /busybox mount -t proc proc /new/proc; /busybox mount -t sysfs sysfs /new/sys\n\
         /busybox mount -t devtmpfs devtmpfs /new/dev; /busybox mount -t tmpfs tmpfs /new/run\n\
         /busybox cp /job /new/run/job\n\
         exec /busybox switch_root /new /bin/sh -c \
         'sh /run/job; echo o > /proc/sysrq-trigger; while :; do :; done'"
    )
}
