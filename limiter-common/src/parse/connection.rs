//! The connection that a packet belongs to, as far as its headers tell.

use super::{
    Flow, Frame, Packet,
    ip::{ICMP, ICMPV6, IpHeaders, TCP, UDP, has_ports},
    packet::MAX_IP_OFFSET,
};
use crate::layout::{
    classifier::ICMPV6_TYPES,
    key::{Address, HashSecret, stir},
};

pub const FIN: u32 = 0x01;
pub const SYN: u32 = 0x02;
pub const RST: u32 = 0x04;
pub const ACK: u32 = 0x10;

/// The header of an ICMP message, which an error's quotation follows.
const ICMP_LENGTH: usize = 8;

/// The two ends of a connection. A ping has its identifier as its local port, and no remote one.
#[derive(Clone, Copy)]
pub struct Ends {
    pub remote: Address,
    pub local: Address,
    pub remote_port: u16,
    pub local_port: u16,
    pub protocol: u8,
    pub is_ipv6: bool,
}

impl Ends {
    /// Of TCP or UDP, in a packet whose flow has been read.
    #[inline(always)]
    pub fn of(packet: &Packet) -> Option<Self> {
        Some(Self {
            remote_port: packet.flow.source_port.get()? as u16,
            local_port: packet.flow.port.get()? as u16,
            ..Self::without_ports(packet)?
        })
    }

    /// Of a ping or its reply.
    #[inline(always)]
    pub fn of_ping(frame: &impl Frame, packet: &Packet) -> Option<Self> {
        let offset = packet.flow.transport();
        let local_port = u16::from_be_bytes(frame.header(offset + 4)?);
        Some(Self { local_port, ..Self::without_ports(packet)? })
    }

    /// Of the packet that an ICMP error quotes, which went the other way.
    #[inline(always)]
    pub fn of_quotation(frame: &impl Frame, packet: &Packet) -> Option<Self> {
        let offset = packet.flow.transport();
        (offset + ICMP_LENGTH < MAX_IP_OFFSET).then_some(())?;
        let quoted = IpHeaders::of(frame, &packet.origin.at((offset + ICMP_LENGTH) as u32))?;
        let [a, b, c, d, e, f] = quoted.transport_field(frame, 0)?;
        let from = u16::from_be_bytes([a, b]);
        let to = u16::from_be_bytes([c, d]);
        let protocol = quoted.protocol.get()? as u8;
        let (local_port, remote_port) = match protocol {
            TCP | UDP if frame.is_outgoing() => (to, from),
            TCP | UDP => (from, to),
            _ => (u16::from_be_bytes([e, f]), 0),
        };
        // An error goes to whoever sent the quoted packet, so only the remote end can differ.
        let remote = quoted.destination;
        Some(Self { remote, remote_port, local_port, protocol, ..Self::without_ports(packet)? })
    }

    #[inline(always)]
    fn without_ports(Packet { origin, flow, .. }: &Packet) -> Option<Self> {
        Some(Self {
            // On the wire, a peer behind NAT64 has its IPv6 address.
            remote: origin.untranslated().map_or(origin.source, |origin| origin.source),
            local: flow.destination,
            remote_port: 0,
            local_port: 0,
            protocol: flow.protocol.get()? as u8,
            is_ipv6: origin.is_ipv6(),
        })
    }

    /// This is NH, the universal hash of UMAC, so that nobody can make one connection pass for
    /// another. Its low two bits are 01.
    #[inline(always)]
    pub fn hash(&self, secret: &HashSecret) -> u64 {
        let rest = u64::from(self.remote_port) << 48
            | u64::from(self.local_port) << 16
            | u64::from(self.protocol) << 8
            | u64::from(self.is_ipv6);
        let product = |word: u64, key: u64| {
            let half = |shift: u32| ((word >> shift) as u32).wrapping_add((key >> shift) as u32);
            u64::from(half(0)) * u64::from(half(32))
        };
        let sum = product(self.remote.high, secret[0])
            .wrapping_add(product(self.remote.low, secret[1]))
            .wrapping_add(product(self.local.high, secret[2]))
            .wrapping_add(product(self.local.low, secret[3]))
            .wrapping_add(product(rest, secret[4]));
        stir(stir(sum, 0), 0) & !3 | 1
    }
}

/// What an ICMP message has to do with a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Icmp {
    Ping,
    PingReply,
    Error,
    Other,
}

/// For an ICMP message.
#[inline(always)]
pub fn is_port_unreachable(frame: &impl Frame, Packet { origin, flow, .. }: &Packet) -> bool {
    let offset = flow.transport();
    let type_and_code = if origin.is_ipv6() { [1, 4] } else { [3, 3] };
    frame.header::<[u8; 2]>(offset).map(u16::from_be_bytes)
        == Some(u16::from_be_bytes(type_and_code))
}

#[derive(Clone, Copy)]
pub struct TcpNumbers {
    pub sequence: u32,
    pub acknowledged: u32,
    pub has_data: bool,
}

impl TcpNumbers {
    #[inline(always)]
    pub fn of(frame: &impl Frame, packet: &Packet) -> Option<Self> {
        let offset = packet.flow.transport();
        let [a, b, c, d, e, f, g, h, words] = frame.header(offset + 4)?;
        let payload = offset + usize::from(words >> 4) * 4;
        Some(Self {
            sequence: u32::from_be_bytes([a, b, c, d]),
            acknowledged: u32::from_be_bytes([e, f, g, h]),
            has_data: packet.origin.ip_offset() + packet.flow.length as usize > payload,
        })
    }
}

impl Flow {
    /// Its addresses, protocol and ports, as a key that is the size of an IPv6 address.
    ///
    /// The hash has no secret, as every node of a cluster must give the same. The source's first 64
    /// bits stand apart from it, so a sender can make it collide only with its own network's flows.
    #[inline(always)]
    pub fn id(&self, source: Address) -> Address {
        let ports = match self.protocol.get() {
            Some(protocol) if has_ports(protocol as u8) => {
                u64::from(self.source_port.position()) << 20 | u64::from(self.port.position())
            }
            _ => 0,
        };
        let hash = stir(stir(0, u64::from(self.protocol.position()) << 40 | ports), source.low);
        Address {
            high: source.high,
            low: stir(stir(hash, self.destination.high), self.destination.low),
        }
    }

    /// Tells a source's flows apart. It is never zero.
    #[inline(always)]
    pub fn tag(&self, source: Address) -> u32 {
        self.id(source).low as u32 | 1
    }

    #[inline(always)]
    pub fn carries(&self, protocol: u8) -> bool {
        self.protocol.get() == Some(protocol.into())
    }

    /// Whether the packet, read as TCP, opens a connection.
    #[inline(always)]
    pub fn is_syn(&self) -> Option<bool> {
        self.tcp_flags.get().map(|flags| flags & (SYN | ACK) == SYN)
    }

    #[inline(always)]
    pub fn icmp(&self) -> Icmp {
        const V6: u32 = ICMPV6_TYPES as u32;
        let kind = self.icmp_type.position().wrapping_sub(1);
        if !self.carries(ICMP) && !self.carries(ICMPV6) {
            Icmp::Other
        } else if kind == 8 || kind == V6 + 128 {
            Icmp::Ping
        } else if kind == 0 || kind == V6 + 129 {
            Icmp::PingReply
        } else if matches!(kind, 3 | 11 | 12) || (V6 + 1..=V6 + 4).contains(&kind) {
            Icmp::Error
        } else {
            Icmp::Other
        }
    }
}
