//! The connections that conntrack knows, which are all that pass through NAT.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use foldhash::HashSet;
use limiter_common::{
    connections::{Room, entry::Phase},
    parse::ip::{TCP, UDP},
};
use netlink_packet_route::{
    RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage},
};

use super::Found;
use crate::kernel::netlink::{self, attribute};

/// Absent unless conntrack is loaded. Asking it anyway would load it.
const COUNT: &str = "/proc/sys/net/netfilter/nf_conntrack_count";

// From linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_common.h.
const GET_CONNECTIONS: u16 = 0x101;
const CTA_TUPLE_ORIG: u16 = 1;
const CTA_TUPLE_REPLY: u16 = 2;
const CTA_STATUS: u16 = 3;
const CTA_TUPLE_IP: u16 = 1;
const CTA_TUPLE_PROTO: u16 = 2;
const CTA_IP_V4_SRC: u16 = 1;
const CTA_IP_V6_SRC: u16 = 3;
const CTA_PROTO_NUM: u16 = 1;
const CTA_PROTO_SRC_PORT: u16 = 2;
const IPS_ASSURED: u32 = 1 << 2;

/// The packets of one direction, as they arrive.
struct Tuple {
    protocol: u8,
    from: SocketAddr,
    to: SocketAddr,
}

/// Conntrack does not say which interface a connection crosses. So each is given both ways, and
/// the way that is wrong matches no packet that arrives here.
pub(super) fn each(mut visit: impl FnMut(Found)) -> Result<()> {
    if std::fs::read_to_string(COUNT).ok().is_none_or(|count| count.trim() == "0") {
        return Ok(());
    }
    let own = own_addresses()?;
    netlink::dump_netfilter(GET_CONNECTIONS, |entry| {
        let Some((original, reply, is_assured)) = parse(entry) else { return };
        let (opened, accepted) = match original.protocol {
            TCP if is_assured => (Phase::Open, Some(Phase::Open)),
            TCP => (Phase::Brief, None),
            UDP => (Phase::Brief, Some(Phase::Unconfirmed)),
            _ => return,
        };
        let comes_from_here = own.contains(&original.from.ip());
        let is_forwarded = !comes_from_here;
        let mut add = |room, phase, Tuple { protocol, from, to }| {
            visit(Found { room, phase, protocol, remote: from, local: to, is_forwarded })
        };
        let is_for_here = own.contains(&original.to.ip());
        if comes_from_here || !is_for_here {
            add(Room::Opened, opened, reply);
        }
        if let Some(phase) = accepted.filter(|_| !comes_from_here) {
            add(Room::Accepted, phase, original);
        }
    })
}

/// Its two directions, and whether it has finished a handshake.
fn parse(entry: &[u8]) -> Option<(Tuple, Tuple, bool)> {
    let status = u32::from_be_bytes(attribute(entry, CTA_STATUS)?.try_into().ok()?);
    let original = tuple(attribute(entry, CTA_TUPLE_ORIG)?)?;
    Some((original, tuple(attribute(entry, CTA_TUPLE_REPLY)?)?, status & IPS_ASSURED != 0))
}

fn tuple(encoded: &[u8]) -> Option<Tuple> {
    let addresses = attribute(encoded, CTA_TUPLE_IP)?;
    let ports = attribute(encoded, CTA_TUPLE_PROTO)?;
    // The kind of each destination follows that of its source.
    let end = |next: u16| {
        let address = match attribute(addresses, CTA_IP_V4_SRC + next) {
            Some(bytes) => IpAddr::from(<[u8; 4]>::try_from(bytes).ok()?),
            None => <[u8; 16]>::try_from(attribute(addresses, CTA_IP_V6_SRC + next)?).ok()?.into(),
        };
        let port = attribute(ports, CTA_PROTO_SRC_PORT + next)?.try_into().ok()?;
        Some(SocketAddr::new(address, u16::from_be_bytes(port)))
    };
    Some(Tuple { protocol: *attribute(ports, CTA_PROTO_NUM)?.first()?, from: end(0)?, to: end(1)? })
}

fn own_addresses() -> Result<HashSet<IpAddr>> {
    let mut own = HashSet::default();
    netlink::dump(RouteNetlinkMessage::GetAddress(AddressMessage::default()), |reply| {
        let RouteNetlinkMessage::NewAddress(message) = reply else { return };
        // On a point-to-point link, the first of these is the peer's.
        let found = message.attributes.iter().rev().find_map(|attribute| match attribute {
            AddressAttribute::Address(address) | AddressAttribute::Local(address) => Some(*address),
            _ => None,
        });
        own.extend(found);
    })?;
    Ok(own)
}
