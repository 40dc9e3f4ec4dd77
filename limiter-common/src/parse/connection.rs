//! The connection that a packet belongs to, as far as its headers tell.

use super::{
    Flow, Packet,
    ip::{TCP, UDP, has_ports},
};
use crate::layout::{
    key::{Address, stir},
    replies::ReplyPorts,
};

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    pub is_ipv6: bool,
    pub remote: Address,
    pub local: &'a Address,
    pub remote_port: u16,
    pub local_port: u16,
}

impl<'a> Ends<'a> {
    /// Of an incoming packet whose flow has been read. A later fragment has none.
    #[inline(always)]
    pub fn of(Packet { origin, flow, .. }: &'a Packet) -> Option<Self> {
        Some(Self {
            is_ipv6: origin.is_ipv6(),
            // A socket knows a peer behind NAT64 by its IPv6 address.
            remote: origin.untranslated().map_or(origin.source, |origin| origin.source),
            local: &flow.destination,
            remote_port: flow.source_port.get()? as u16,
            local_port: flow.port.get()? as u16,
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

    /// Whether it is TCP or UDP to one of these ports.
    #[inline(always)]
    pub fn may_be_reply(&self, ports: &ReplyPorts) -> bool {
        self.port.get().is_some_and(|port| ports.contains(port))
            && self.protocol.get().is_some_and(|protocol| matches!(protocol as u8, TCP | UDP))
    }
}

/// As the kernel numbers them. An `Option` would leave a register unset, which the verifier refuses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SocketState(pub u32);

impl SocketState {
    pub const ABSENT: Self = Self(0);
    /// A connected UDP socket is established too.
    pub const ESTABLISHED: Self = Self(1);
    pub const SYN_SENT: Self = Self(2);
    pub const SYN_RECEIVED: Self = Self(3);
    pub const CLOSED: Self = Self(7);
    pub const LISTENING: Self = Self(10);
    pub const NEW_SYN_RECEIVED: Self = Self(12);
}
