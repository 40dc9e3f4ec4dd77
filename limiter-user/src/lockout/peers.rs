//! Finds the addresses that must get through: default gateways and SSH clients.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use anyhow::Result;
use netlink_packet_route::{
    RouteNetlinkMessage,
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteVia},
};
use procfs::{
    FromReadSI,
    net::{TcpNetEntries, TcpState},
    process::FDTarget,
};

use crate::{
    kernel::netlink,
    policy::{Policy, Prefix, Side},
};

pub(super) const SSH_PORT: u16 = 22;

/// Stands in for a client's port where that is not known.
const EPHEMERAL_PORT: u16 = 50_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Gateway,
    SshClient,
}

impl Role {
    pub fn name(self) -> &'static str {
        if self == Self::Gateway { "default gateway" } else { "connected SSH client" }
    }
}

/// A peer, and its connection to this host. What is not known of that is made up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct GuardedPeer {
    pub role: Role,
    pub remote: SocketAddr,
    pub local: SocketAddr,
}

impl GuardedPeer {
    fn between(role: Role, remote: SocketAddr, local: SocketAddr) -> Self {
        let [remote, local] =
            [remote, local].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
        Self { role, remote, local }
    }

    pub fn from(role: Role, address: IpAddr, port: u16) -> Self {
        let local: IpAddr = match address.to_canonical() {
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        Self::between(role, (address, EPHEMERAL_PORT).into(), (local, port).into())
    }
}

pub struct GuardedPeers(pub(super) Vec<GuardedPeer>);

impl GuardedPeers {
    pub fn find() -> Result<Self> {
        let gateways = gateways()?
            .into_iter()
            .map(|address| GuardedPeer::from(Role::Gateway, address, SSH_PORT));
        Ok(Self(gateways.chain(ssh_clients()?).collect()))
    }

    /// The first in `prefix` that the policy does not allow, and what it is.
    pub(super) fn covered_by(
        &self,
        prefix: Prefix,
        policy: &Policy,
    ) -> Option<(&'static str, Prefix)> {
        let all = self.0.iter().map(|peer| (peer.role.name(), peer.remote.ip().into()));
        let mut covered = all.filter(|(_, address)| prefix.covers(*address));
        covered.find(|(_, address)| policy.listing_of(Side::Allow, *address).is_none())
    }
}

/// Through any interface, as a bond, bridge or VLAN may stand between it and the limited one.
fn gateways() -> Result<Vec<IpAddr>> {
    let mut found = Vec::new();
    netlink::dump(RouteNetlinkMessage::GetRoute(RouteMessage::default()), |reply| {
        if let RouteNetlinkMessage::NewRoute(route) = reply
            && route.header.destination_prefix_length == 0
        {
            next_hops(&route.attributes, &mut found);
        }
    })?;
    Ok(found)
}

fn next_hops(attributes: &[RouteAttribute], found: &mut Vec<IpAddr>) {
    for attribute in attributes {
        match attribute {
            RouteAttribute::Gateway(RouteAddress::Inet(address))
            | RouteAttribute::Via(RouteVia::Inet(address)) => {
                found.push((*address).into());
            }
            RouteAttribute::Gateway(RouteAddress::Inet6(address))
            | RouteAttribute::Via(RouteVia::Inet6(address)) => {
                found.push((*address).into());
            }
            RouteAttribute::MultiPath(hops) => {
                hops.iter().for_each(|hop| next_hops(&hop.attributes, found))
            }
            _ => {}
        }
    }
}

/// The environment is not enough: sudo clears it, and colleagues are connected too.
fn ssh_clients() -> Result<Vec<GuardedPeer>> {
    let mut clients =
        Vec::from_iter(["SSH_CONNECTION", "SSH_CLIENT"].into_iter().find_map(own_session));
    let server_sockets = ssh_server_sockets()?;
    for table in ["/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"] {
        // A kernel without IPv6 has no second table.
        let sockets = TcpNetEntries::from_file(table, procfs::current_system_info())
            .map_or_else(|_| Vec::new(), |entries| entries.0);
        for socket in sockets.iter().filter(|socket| socket.state == TcpState::Established) {
            if socket.local_address.port() == SSH_PORT || server_sockets.contains(&socket.inode) {
                let remote = socket.remote_address;
                let local = socket.local_address;
                clients.push(GuardedPeer::between(Role::SshClient, remote, local));
            }
        }
    }
    // Lists of reserved networks hold 127.0.0.0/8, whose traffic never crosses another interface.
    clients.retain(|client| !client.remote.ip().is_loopback());
    Ok(clients)
}

/// Both variables start with the client's address and end with the server's port.
fn own_session(variable: &str) -> Option<GuardedPeer> {
    let value = std::env::var(variable).ok()?;
    let fields: Vec<_> = value.split(' ').filter_map(|field| field.split('%').next()).collect();
    let address = |index: usize| fields.get(index)?.parse::<IpAddr>().ok();
    let port = |index: usize| fields.get(index)?.parse::<u16>().ok();
    let whole = || {
        let remote = (address(0)?, port(1)?);
        let local = (address(2)?, port(3)?);
        Some(GuardedPeer::between(Role::SshClient, remote.into(), local.into()))
    };
    let server_port = port(fields.len() - 1).unwrap_or(SSH_PORT);
    whole().or(Some(GuardedPeer::from(Role::SshClient, address(0)?, server_port)))
}

/// Finds a server on any port.
fn ssh_server_sockets() -> Result<HashSet<u64>> {
    let is_server = |name: &str| name.starts_with("sshd") || name == "dropbear";
    let servers = procfs::process::all_processes()?
        .flatten()
        .filter(|process| process.stat().is_ok_and(|stat| is_server(&stat.comm)));
    let files = servers.flat_map(|server| server.fd().into_iter().flatten().flatten());
    Ok(files
        .filter_map(
            |file| if let FDTarget::Socket(inode) = file.target { Some(inode) } else { None },
        )
        .collect())
}
