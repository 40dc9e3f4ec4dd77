//! Keeps an operator from cutting off the host, or themselves.

use std::{collections::HashSet, net::IpAddr};

use anyhow::{Result, bail};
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
    kernel::{State, netlink, now},
    policy::{Policy, Prefix, Side},
    problem::Problem,
};

const SSH_PORT: u16 = 22;

/// Refuses if the deny lists of `policy`, or any of `bans`, cover an address that must get through.
pub fn check(policy: &Policy, with_deny_lists: bool, bans: &[Prefix]) -> Result<()> {
    if bans.is_empty() && !(with_deny_lists && policy.listings(Side::Deny).next().is_some()) {
        return Ok(());
    }
    let lifelines = Lifelines::find()?;
    let covered_by = |prefix| lifelines.covered_by(prefix, policy);
    let denied = policy.listings(Side::Deny).filter(|_| with_deny_lists).find_map(|listing| {
        covered_by(listing.prefix).map(|lifeline| (listing.to_string(), lifeline))
    });
    let banned = || {
        bans.iter().find_map(|ban| {
            covered_by(*ban).map(|lifeline| (format!("the ban of {ban}"), lifeline))
        })
    };
    if let Some((entry, (role, address))) = denied.or_else(banned) {
        bail!(Problem::new(
            format!("{entry} covers the {role} {address}"),
            format!("put {address} on the allow list, or add --force if you mean to cut it off"),
        ));
    }
    Ok(())
}

/// Refuses a new policy that would cut off the host, by itself or by exposing it to a ban.
pub fn check_change(state: &State, policy: &Policy) -> Result<()> {
    let mut banned: Vec<_> = state.bans()?.active(now())?.iter().map(|ban| ban.prefix).collect();
    // A ban that no allow entry held back is already in force, and was forced if it had to be.
    let allowed: Vec<_> =
        state.policy().listings(Side::Allow).map(|listing| listing.prefix).collect();
    banned.retain(|ban| allowed.iter().any(|entry| ban.contains(*entry) || entry.contains(*ban)));
    check(policy, true, &banned)
}

/// The addresses that must get through, each with what it is.
pub struct Lifelines(Vec<(&'static str, Prefix)>);

impl Lifelines {
    pub fn find() -> Result<Self> {
        let gateways = gateways()?.into_iter().map(|address| ("default gateway", address));
        let clients = ssh_clients()?.into_iter().map(|address| ("connected SSH client", address));
        Ok(Self(
            gateways
                .chain(clients)
                .map(|(role, address)| (role, address.to_canonical().into()))
                .collect(),
        ))
    }

    /// The first in `prefix` that the policy does not allow.
    pub fn covered_by(&self, prefix: Prefix, policy: &Policy) -> Option<(&'static str, Prefix)> {
        let mut covered = self.0.iter().copied().filter(|(_, address)| prefix.contains(*address));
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
fn ssh_clients() -> Result<HashSet<IpAddr>> {
    let from_environment = ["SSH_CONNECTION", "SSH_CLIENT"]
        .map(|name| std::env::var(name).ok()?.split([' ', '%']).next()?.parse().ok());
    let mut clients: HashSet<IpAddr> = from_environment.into_iter().flatten().collect();
    let server_sockets = ssh_server_sockets()?;
    for table in ["/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"] {
        // A kernel without IPv6 has no second table.
        let sockets = TcpNetEntries::from_file(table, procfs::current_system_info())
            .map_or_else(|_| Vec::new(), |entries| entries.0);
        for socket in sockets.iter().filter(|socket| socket.state == TcpState::Established) {
            let is_ssh =
                socket.local_address.port() == SSH_PORT || server_sockets.contains(&socket.inode);
            clients.extend(is_ssh.then_some(socket.remote_address.ip()));
        }
    }
    // Lists of reserved networks hold 127.0.0.0/8, whose traffic never crosses another interface.
    clients.retain(|client| !client.to_canonical().is_loopback());
    Ok(clients)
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
