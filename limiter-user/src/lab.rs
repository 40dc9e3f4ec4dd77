//! Networks and filesystems that exist only inside this process, for the demo and the tests.
//!
//! They have no names. The kernel frees them when the process ends, however it ends.

use std::{
    fs::File,
    net::IpAddr,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::PathBuf,
    thread,
};

use anyhow::{Context, Result};
use rtnetlink::{LinkUnspec, LinkVeth};
use rustix::{
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe},
};

use crate::kernel::{Interface, PinRoot, netlink};

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Result<Self> {
        let namespace = on_own_thread(|| {
            // SAFETY: only `UnshareFlags::FILES` can break another thread's assumptions.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            File::open("/proc/thread-self/ns/net")
        });
        Ok(Self(namespace.context("cannot make a network namespace")?))
    }

    /// Moves the calling thread, and what it starts from now on, into the namespace.
    pub fn enter(&self) -> Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| self.enter().and_then(|()| work()))
    }

    /// Joins two namespaces with a veth pair, called `name` at both ends.
    pub fn connect(&self, other: &Self, name: &str) -> Result<()> {
        const PEER: &str = "peer";
        self.run(|| {
            netlink(async |handle| {
                handle.link().add(LinkVeth::new(name, PEER).build()).execute().await?;
                let moved = LinkUnspec::new_with_name(PEER).setns_by_fd(other.0.as_raw_fd());
                Ok(handle.link().set(moved.build()).execute().await?)
            })
        })?;
        for (namespace, current_name) in [(self, name), (other, PEER)] {
            namespace.run(|| {
                let up = LinkUnspec::new_with_index(Interface::named(current_name)?.index)
                    .name(name)
                    .up();
                netlink(async |handle| Ok(handle.link().set(up.build()).execute().await?))
            })?;
        }
        Ok(())
    }

    pub fn add_address(&self, interface: &str, address: IpAddr, length: u8) -> Result<()> {
        self.run(|| {
            let index = Interface::named(interface)?.index;
            netlink(async |handle| {
                Ok(handle.address().add(index, address, length).execute().await?)
            })
        })
    }
}

/// A BPF filesystem that is mounted nowhere.
pub struct PrivateBpffs(OwnedFd);

impl PrivateBpffs {
    pub fn new() -> Result<Self> {
        let mount = fsopen("bpf", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        });
        Ok(Self(mount.map_err(std::io::Error::from).context("cannot make a BPF filesystem")?))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/", self.0.as_raw_fd()).into()
    }

    pub fn pin_root(&self) -> PinRoot {
        PinRoot::transient(self.path())
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
