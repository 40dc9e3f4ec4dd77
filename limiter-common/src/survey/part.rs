//! Divides traffic by protocol, port and size.

use crate::{
    layout::{
        key::stir,
        survey::{PARTS, Sample},
    },
    opaque::bounded,
    parse::{
        connection::{ACK, SYN},
        ip::{ICMP, ICMPV6, TCP, UDP},
    },
};

/// The least size of each band after the first.
pub const BANDS: [u32; 3] = [128, 512, 1200];

const WELL_KNOWN_PORTS: u16 = 1024;
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

/// The places of the parts that have no port, which come first.
pub const WHOLES: u32 = 32;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Udp,
    Syn,
    SynAck,
    /// All other TCP.
    Tcp,
    Icmp,
    Unreadable,
    OtherIp,
    NotIp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Part {
    pub kind: Kind,
    /// The service's, or zero if neither end has such a port. For [`Kind::OtherIp`], the protocol.
    pub port: u16,
    /// The service is the sender.
    pub is_source_port: bool,
    pub band: u8,
}

impl Part {
    #[inline(always)]
    pub fn of(sample: &Sample) -> Self {
        let kind = kind_of(sample);
        let Sample { source_port, port, .. } = *sample;
        let is_source_port = (kind == Kind::Udp && reflects(source_port) && source_port != port)
            || ((1..WELL_KNOWN_PORTS).contains(&source_port) && port >= WELL_KNOWN_PORTS);
        let port = match kind {
            Kind::OtherIp => sample.protocol.into(),
            _ if is_source_port => source_port,
            _ if port < FIRST_EPHEMERAL_PORT => port,
            _ => 0,
        };
        let band = BANDS.map(|least| u8::from(sample.size >= least));
        Self { kind, port, is_source_port, band: band[0] + band[1] + band[2] }
    }

    /// Its place among the rates. Some parts share one.
    #[inline(always)]
    pub fn place(self, secret: u64) -> usize {
        let traits = u64::from(self.port) << 8 | u64::from(self.is_source_port) << 5;
        let hash = stir(secret, traits | self.place_of_whole() as u64) >> 32;
        bounded::<PARTS>(WHOLES + ((hash * (PARTS as u64 - u64::from(WHOLES))) >> 32) as u32)
    }

    /// That of its kind and size on all ports together.
    #[inline(always)]
    pub fn place_of_whole(self) -> usize {
        bounded::<{ WHOLES as usize }>(u32::from(self.kind as u8) << 2 | u32::from(self.band))
    }

    /// Whether it comes from a kind of server that floods are bounced off.
    #[inline(always)]
    pub fn may_be_reflected(self) -> bool {
        self.kind == Kind::Udp && self.is_source_port && reflects(self.port)
    }
}

#[inline(always)]
fn kind_of(sample: &Sample) -> Kind {
    let flags = u32::from(sample.tcp_flags);
    match sample.protocol {
        _ if !sample.is(Sample::IP) => Kind::NotIp,
        _ if sample.is(Sample::UNREADABLE) && sample.port == 0 => Kind::Unreadable,
        UDP => Kind::Udp,
        TCP if flags & (SYN | ACK) == SYN => Kind::Syn,
        TCP if flags & SYN != 0 => Kind::SynAck,
        TCP => Kind::Tcp,
        ICMP | ICMPV6 => Kind::Icmp,
        _ => Kind::OtherIp,
    }
}

/// QOTD, chargen, DNS, portmap, NTP, NetBIOS, SNMP, CLDAP, RIP, SSDP, ARD, WS-Discovery, mDNS, CoAP,
/// Ubiquiti's discovery, memcached and Dahua's discovery.
#[inline(always)]
fn reflects(port: u16) -> bool {
    matches!(port, 17 | 19 | 53 | 111 | 123 | 137 | 161 | 389 | 520)
        || matches!(port, 1900 | 3283 | 3702 | 5353 | 5683 | 10_001 | 11_211 | 37_810)
}
