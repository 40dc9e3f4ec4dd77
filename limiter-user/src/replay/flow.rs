//! The two ends of a captured packet.

use std::net::SocketAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use limiter_common::parse::ip::{TCP, UDP};

use super::frame::Contents;

/// Linux takes a client's port from here on, and other systems from higher still.
pub const FIRST_CLIENT_PORT: u16 = 32_768;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Flow {
    pub protocol: u8,
    pub from: SocketAddr,
    pub to: SocketAddr,
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub flow: Flow,
    pub is_syn: bool,
    /// A reset does not count.
    pub is_ack: bool,
}

impl Flow {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }
}

impl Segment {
    /// Nothing, unless it is TCP or UDP, and shows its ports.
    pub fn of(contents: Contents) -> Option<Self> {
        let bytes = contents.bytes.get(contents.start..).filter(|_| contents.is_ip)?;
        let packet = LaxSlicedPacket::from_ip(bytes).ok()?;
        let [from, to] = match packet.net? {
            LaxNetSlice::Ipv4(ip) => {
                [ip.header().source_addr().into(), ip.header().destination_addr().into()]
            }
            LaxNetSlice::Ipv6(ip) => {
                [ip.header().source_addr().into(), ip.header().destination_addr().into()]
            }
            LaxNetSlice::Arp(_) => return None,
        };
        let flow = |protocol, source_port, port| Flow {
            protocol,
            from: SocketAddr::new(from, source_port),
            to: SocketAddr::new(to, port),
        };
        Some(match packet.transport? {
            TransportSlice::Tcp(tcp) => Self {
                flow: flow(TCP, tcp.source_port(), tcp.destination_port()),
                is_syn: tcp.syn(),
                is_ack: tcp.ack() && !tcp.rst(),
            },
            TransportSlice::Udp(udp) => Self {
                flow: flow(UDP, udp.source_port(), udp.destination_port()),
                is_syn: false,
                is_ack: false,
            },
            _ => return None,
        })
    }
}
