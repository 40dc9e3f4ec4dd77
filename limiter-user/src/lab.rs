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
use ipnet::IpNet;
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage},
    link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
};
use rustix::{
    mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe},
};

use crate::{
    attachment::PinRoot,
    kernel::{Interface, netlink},
};

pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Result<Self> {
        let namespace = on_own_thread(|| {
            // SAFETY: only `UnshareFlags::FILES` can break another thread's assumptions.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            Self::current()
        });
        namespace.context("cannot make a network namespace")
    }

    /// The one that the calling thread is in.
    pub fn current() -> Result<Self> {
        Ok(Self(File::open("/proc/thread-self/ns/net")?))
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
        let mut veth = link_named(name);
        veth.attributes.push(LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(link_named(PEER)))),
        ]));
        let mut moved = link_named(PEER);
        moved.attributes.push(LinkAttribute::NetNsFd(other.0.as_raw_fd()));
        self.run(|| {
            netlink::create(RouteNetlinkMessage::NewLink(veth))?;
            netlink::change(RouteNetlinkMessage::SetLink(moved))
        })?;
        for (namespace, current_name) in [(self, name), (other, PEER)] {
            namespace.run(|| {
                let mut up = link_named(name);
                up.header.index = Interface::named(current_name)?.index;
                up.header.flags = LinkFlags::Up;
                up.header.change_mask = LinkFlags::Up;
                netlink::change(RouteNetlinkMessage::SetLink(up))
            })?;
        }
        Ok(())
    }

    pub fn add_address(&self, interface: &str, address: IpAddr, length: u8) -> Result<()> {
        let mut message = AddressMessage::default();
        message.header.family =
            if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        message.header.prefix_len = length;
        message.attributes =
            vec![AddressAttribute::Address(address), AddressAttribute::Local(address)];
        // A /31 or a /32 has no broadcast address.
        if let IpNet::V4(network) = IpNet::new(address, length)?
            && length < 31
        {
            message.attributes.push(AddressAttribute::Broadcast(network.broadcast()));
        }
        self.run(|| {
            message.header.index = Interface::named(interface)?.index;
            netlink::create(RouteNetlinkMessage::NewAddress(message))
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

fn link_named(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
