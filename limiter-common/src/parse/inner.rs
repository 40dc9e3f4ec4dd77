//! Finds the IP packet under MPLS labels, or inside a tunnel.

use network_types::ip::IpProto;

use super::{
    Frame, Kind, Origin, Packet, Piece,
    ip::IpHeaders,
    packet::{MAX_IP_OFFSET, Tunnel},
    source::move_inside,
};

/// More than segment routing stacks in practice.
pub const MAX_LABELS: usize = 16;

const IPV4_IN_IP: u8 = IpProto::Ipv4 as u8;
const IPV6_IN_IP: u8 = IpProto::Ipv6 as u8;
const GRE: u8 = IpProto::Gre as u8;

// GRE's flags. Each of the first three adds four bytes to its header (RFC 2784 and 2890).
const HAS_CHECKSUM: u16 = 0x8000;
const HAS_KEY: u16 = 0x2000;
const HAS_SEQUENCE: u16 = 0x1000;
/// Source routing, or a version other than zero.
const IS_FOREIGN: u16 = 0x4007;

#[inline(always)]
pub fn unwrap_labels(frame: &impl Frame, origin: &mut Origin) -> Option<()> {
    origin.kind = Kind::Malformed;
    let start = origin.ip_offset();
    let is_last = |count: &usize| {
        frame
            .header::<[u8; 4]>(start + 4 * (count - 1))
            .is_some_and(|[_, _, bits, _]| bits & 1 != 0)
    };
    let length = 4 * (1..MAX_LABELS + 1).find(is_last)?;
    (origin.kind, origin.size) = (Kind::NotIp, origin.size.wrapping_sub(length as u32));
    // Labels do not say what they carry. Routers too go by its first four bits (RFC 4928).
    move_inside(frame, start + length, origin)
}

#[inline(always)]
pub fn is_tunnel(protocol: u32) -> bool {
    matches!(protocol as u8, IPV4_IN_IP | IPV6_IN_IP | GRE)
}

/// The packet keeps its size, as the tunnel's headers take room on the link too.
#[inline(always)]
pub fn unwrap_tunnel(frame: &impl Frame, packet: &mut Packet) -> Option<()> {
    let headers = IpHeaders::of(frame, &packet.origin)?;
    let mut offset = headers.transport()?;
    let mut has_checksum = false;
    if headers.carries(GRE) {
        let [a, b, c, d] = headers.transport_field(frame, 0)?;
        let flags = u16::from_be_bytes([a, b]);
        let ether_type = u16::from_be_bytes([c, d]);
        (flags & IS_FOREIGN == 0 && matches!(ether_type, 0x0800 | 0x86dd)).then_some(())?;
        let has = |flag| usize::from(flags & flag != 0);
        offset += 4 * (1 + has(HAS_CHECKSUM) + has(HAS_KEY) + has(HAS_SEQUENCE));
        has_checksum = flags & HAS_CHECKSUM != 0;
    }
    (offset < MAX_IP_OFFSET).then_some(())?;
    move_inside(frame, offset, &mut packet.origin)?;
    packet.tunnel = Tunnel {
        // A change to an IPv4 header is offset by the change to its own checksum.
        is_sealed: has_checksum && packet.origin.is_ipv6(),
        is_first_fragment: packet.flow.piece == Piece::First,
        datagram: packet.flow.datagram,
    };
    Some(())
}
