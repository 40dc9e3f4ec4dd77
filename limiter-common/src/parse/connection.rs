//! The connection that a packet belongs to, as far as its headers tell.

use network_types::{
    eth::{EthHdr, EtherType},
    ip::{Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
};

use super::{
    Frame, Packet,
    ip::{ICMPV6, TCP, UDP, has_ports},
};
use crate::layout::{
    key::{Address, stir},
    replies::ReplyPorts,
};

const IPV4: u16 = EtherType::Ipv4 as u16;
const IPV6: u16 = EtherType::Ipv6 as u16;

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    pub is_ipv6: bool,
    pub remote: &'a Address,
    pub local: &'a Address,
    pub remote_port: u16,
    pub local_port: u16,
}

impl<'a> Ends<'a> {
    /// Of an incoming packet whose flow has been read, and whose source is not translated.
    /// A later fragment has none.
    #[inline(always)]
    pub fn of(Packet { origin, flow, .. }: &'a Packet) -> Option<Self> {
        Some(Self {
            is_ipv6: origin.is_ipv6(),
            remote: &origin.source,
            local: &flow.destination,
            remote_port: flow.source_port.get()? as u16,
            local_port: flow.port.get()? as u16,
        })
    }
}

impl Packet {
    /// Its addresses, protocol and ports, as a key that is the size of an IPv6 address.
    ///
    /// The hash has no secret, as every node of a cluster must give the same. The source's first 64
    /// bits stand apart from it, so a sender can make it collide only with its own network's flows.
    #[inline(always)]
    pub fn flow_id(&self) -> Address {
        let (source, flow) = (self.origin.source, &self.flow);
        let ports = match flow.protocol.get() {
            Some(protocol) if has_ports(protocol as u8) => {
                u64::from(flow.source_port.position()) << 20 | u64::from(flow.port.position())
            }
            _ => 0,
        };
        let hash = stir(stir(0, u64::from(flow.protocol.position()) << 40 | ports), source.low);
        Address {
            high: source.high,
            low: stir(stir(hash, flow.destination.high), flow.destination.low),
        }
    }
}

/// A quick look at an Ethernet frame: false only if it is not TCP or UDP to one of `ports`. Tags,
/// fragments and extension headers are left to the full parser.
#[inline(always)]
pub fn may_be_for(frame: &impl Frame, ports: &ReplyPorts) -> Option<bool> {
    let transport = match frame.header::<EthHdr>(0)?.ether_type {
        IPV4 => {
            let header: Ipv4Hdr = frame.header(EthHdr::LEN)?;
            if !matches!(header.proto, TCP | UDP) {
                return Some(false);
            }
            // A later fragment follows its first.
            if u16::from_be_bytes(header.frags) & 0x3fff != 0 {
                return Some(true);
            }
            EthHdr::LEN + usize::from(header.vihl & 0x0f) * 4
        }
        IPV6 => match frame.header::<Ipv6Hdr>(EthHdr::LEN)?.next_hdr {
            TCP | UDP => EthHdr::LEN + Ipv6Hdr::LEN,
            other => return Some(other != ICMPV6),
        },
        _ => return Some(true),
    };
    Some(ports.contains(u16::from_be_bytes(frame.header::<UdpHdr>(transport)?.dst).into()))
}
