//! The connections of this host's own sockets.

use std::{net::SocketAddr, ops::RangeInclusive, path::Path};

use anyhow::{Context, Result};
use foldhash::HashSet;
use limiter_common::{
    connections::{Room, entry::Phase},
    parse::ip::{TCP, UDP},
};
use procfs::{
    FromReadSI,
    net::{TcpNetEntries, TcpState},
};

use super::Found;

/// Each network namespace has its own, and it holds for IPv6 too.
const EPHEMERAL_PORTS: &str = "/proc/sys/net/ipv4/ip_local_port_range";

/// The highest port of a service whose clients bind a low port of their own.
const NFS: u16 = 2049;

/// A socket does not record which end opened it. This host did if no server waits on its port,
/// and that port is one that the kernel gives to clients, or the peer's is a well-known one.
pub(super) fn each(mut visit: impl FnMut(Found)) -> Result<()> {
    let ephemeral = ephemeral_ports()?;
    for (protocol, name) in [(TCP, "tcp"), (UDP, "udp")] {
        let mut sockets = Vec::new();
        for family in ["", "6"] {
            let table = format!("/proc/thread-self/net/{name}{family}");
            // A kernel without IPv6 has no second table. Those of UDP have TCP's layout and states.
            if Path::new(&table).try_exists()? {
                sockets.extend(TcpNetEntries::from_file(table, procfs::current_system_info())?.0);
            }
        }
        let (servers, connected): (Vec<_>, Vec<_>) =
            sockets.into_iter().partition(|socket| socket.remote_address.port() == 0);
        let served: HashSet<_> = servers.iter().map(|socket| socket.local_address.port()).collect();
        for socket in connected {
            let local = canonical(socket.local_address);
            let remote = canonical(socket.remote_address);
            let is_accepted = served.contains(&local.port())
                || !(ephemeral.contains(&local.port()) || remote.port() <= NFS);
            let room = if is_accepted { Room::Accepted } else { Room::Opened };
            if let Some(phase) =
                phase_of(protocol, socket.state).filter(|_| !remote.ip().is_loopback())
            {
                visit(Found { room, phase, protocol, remote, local, is_forwarded: false });
            }
        }
    }
    Ok(())
}

fn phase_of(protocol: u8, state: TcpState) -> Option<Phase> {
    match state {
        _ if protocol == UDP => Some(Phase::Brief),
        TcpState::SynSent => Some(Phase::Brief),
        TcpState::Established | TcpState::CloseWait => Some(Phase::Open),
        TcpState::FinWait1 | TcpState::FinWait2 | TcpState::Closing | TcpState::LastAck => {
            Some(Phase::Closing)
        }
        _ => None,
    }
}

fn canonical(end: SocketAddr) -> SocketAddr {
    SocketAddr::new(end.ip().to_canonical(), end.port())
}

fn ephemeral_ports() -> Result<RangeInclusive<u16>> {
    let text = std::fs::read_to_string(EPHEMERAL_PORTS).context(EPHEMERAL_PORTS)?;
    let (first, last) = text.trim().split_once('\t').context(EPHEMERAL_PORTS)?;
    Ok(first.parse()?..=last.parse()?)
}
