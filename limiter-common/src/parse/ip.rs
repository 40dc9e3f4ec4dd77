//! The IP header and, in IPv6, its extensions.

use network_types::{
    ip::{IpProto, Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
};

use super::{
    Field, Frame, Origin, Piece, Wire,
    source::{ipv4_address, ipv6_address},
};
use crate::{layout::key::Address, opaque::opaque};

/// More than RFC 8200 recommends for any packet. Beyond them the protocol is unknown.
pub const MAX_EXTENSION_HEADERS: usize = 8;

pub const ICMP: u8 = IpProto::Icmp as u8;
pub const IGMP: u8 = 2;
pub const TCP: u8 = IpProto::Tcp as u8;
pub const UDP: u8 = IpProto::Udp as u8;
pub const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;

const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
const ROUTING: u8 = IpProto::Ipv6Route as u8;
const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const DESTINATION_OPTIONS: u8 = IpProto::Ipv6Opts as u8;

const TCP_LENGTH_OFFSET: usize = 12;

/// It has no `Option`: the compiler would copy the undefined half of a `None`, which the verifier
/// refuses.
#[derive(Clone, Copy)]
pub(super) struct IpHeaders {
    pub destination: Address,
    pub protocol: Field,
    /// Where the protocol's header starts. Zero in a later fragment, which has none.
    transport: usize,
    /// As the header gives it, which leaves out an Ethernet frame's padding.
    pub length: u32,
    pub ttl: u8,
    pub traffic_class: u8,
    pub piece: Piece,
    /// With the two addresses, this tells which datagram a fragment is of.
    pub id: u32,
    /// Where the packet ends.
    end: usize,
}

impl IpHeaders {
    #[inline(always)]
    pub fn of(frame: &impl Frame, origin: &Origin) -> Option<Self> {
        let offset = origin.ip_offset();
        let headers =
            if origin.is_ipv6() { Self::ipv6(frame, offset) } else { Self::ipv4(frame, offset) }?;
        Some(headers.with_end(offset, origin))
    }

    /// Those of a whole packet at the start of the frame, if it has no options and no extensions.
    /// It is no longer than its header can say.
    #[inline(always)]
    pub fn bare(frame: &impl Frame, is_ipv6: bool) -> Option<Self> {
        let headers = if is_ipv6 {
            let header: Ipv6Hdr = frame.header(0)?;
            (!is_extension(header.next_hdr)).then_some(())?;
            let protocol = Field::new(Some(header.next_hdr.into()));
            Self { protocol, transport: Ipv6Hdr::LEN, ..Self::fixed_ipv6(frame, &header) }
        } else {
            let header: Ipv4Hdr = frame.header(0)?;
            let is_whole = u16::from_ne_bytes(header.frags) & 0x3fff_u16.to_be() == 0;
            (header.vihl == 0x45 && is_whole).then_some(())?;
            Self { transport: Ipv4Hdr::LEN, piece: Piece::Whole, ..Self::ipv4(frame, 0)? }
        };
        Some(Self { end: headers.length as usize, ..headers })
    }

    #[inline(always)]
    fn with_end(self, offset: usize, origin: &Origin) -> Self {
        // A packet that the kernel has merged can be too long for its header to say.
        let length = if origin.size > u16::MAX.into() { origin.size } else { self.length };
        Self { length, end: offset + length as usize, ..self }
    }

    #[inline(always)]
    pub fn carries(&self, protocol: u8) -> bool {
        self.protocol.get() == Some(protocol.into())
    }

    #[inline(always)]
    pub fn transport(&self) -> Option<usize> {
        (self.transport != 0).then_some(self.transport)
    }

    /// Part of the protocol's header. What follows the packet in its frame is none.
    #[inline(always)]
    pub fn transport_field<T: Wire>(&self, frame: &impl Frame, offset: usize) -> Option<T> {
        let offset = self.transport()? + offset;
        (offset + size_of::<T>() <= self.end).then_some(())?;
        frame.header(offset)
    }

    /// Where the payload starts. Other protocols than TCP are taken to have eight bytes of header,
    /// as UDP and ICMP do.
    #[inline(always)]
    pub fn payload_offset(&self, frame: &impl Frame) -> Option<usize> {
        let transport = self.transport()?;
        if !self.carries(TCP) {
            return Some(transport + UdpHdr::LEN);
        }
        let [words] = self.transport_field(frame, TCP_LENGTH_OFFSET)?;
        Some(transport + usize::from(words >> 4) * 4)
    }

    #[inline(always)]
    fn ipv4(frame: &impl Frame, offset: usize) -> Option<Self> {
        let header: Ipv4Hdr = frame.header(offset)?;
        let length = usize::from(header.vihl & 0x0f) * 4;
        let fragment = u16::from_be_bytes(header.frags);
        let piece = Piece::new(fragment & 0x1fff, fragment & 0x2000 != 0);
        let far_end = if frame.is_outgoing() { header.src_addr } else { header.dst_addr };
        Some(Self {
            destination: ipv4_address(far_end),
            protocol: Field::new(Some(header.proto.into())),
            transport: if piece == Piece::Later { 0 } else { offset + length },
            length: u16::from_be_bytes(header.tot_len).into(),
            ttl: header.ttl,
            traffic_class: header.tos,
            piece,
            id: u32::from(header.proto) << 16 | u32::from(u16::from_be_bytes(header.id)),
            end: 0,
        })
    }

    #[inline(always)]
    fn fixed_ipv6(frame: &impl Frame, header: &Ipv6Hdr) -> Self {
        let far_end = if frame.is_outgoing() { header.src_addr } else { header.dst_addr };
        Self {
            destination: ipv6_address(far_end),
            protocol: Field::new(None),
            transport: 0,
            length: Ipv6Hdr::LEN as u32 + u32::from(u16::from_be_bytes(header.payload_len)),
            ttl: header.hop_limit,
            traffic_class: header.vcf[0] << 4 | header.vcf[1] >> 4,
            piece: Piece::Whole,
            id: 0,
            end: 0,
        }
    }

    #[inline(always)]
    fn ipv6(frame: &impl Frame, offset: usize) -> Option<Self> {
        let header: Ipv6Hdr = frame.header(offset)?;
        let mut headers = Self::fixed_ipv6(frame, &header);
        // That is how a jumbogram starts, and Linux then trims nothing off the frame.
        if opaque(headers.length.into()) == Ipv6Hdr::LEN as u64 && header.next_hdr == HOP_BY_HOP {
            headers.length = frame.length().wrapping_sub(offset as u32);
        }
        let mut next = header.next_hdr;
        let mut offset = offset + Ipv6Hdr::LEN;
        for _ in 0..=MAX_EXTENSION_HEADERS {
            if !is_extension(next) {
                headers.protocol = Field::new(Some(next.into()));
                headers.transport = offset;
                break;
            }
            let Some([following, words, high, low, a, b, c, d]) = frame.header::<[u8; 8]>(offset)
            else {
                break;
            };
            if next == FRAGMENT && headers.piece == Piece::Whole {
                headers.piece = Piece::new(u16::from_be_bytes([high, low]) >> 3, low & 1 != 0);
                headers.id = u32::from_be_bytes([a, b, c, d]);
            }
            // Only the first fragment says what the datagram holds (RFC 8200, section 4.5).
            if headers.piece == Piece::Later {
                break;
            }
            offset += if next == FRAGMENT { 8 } else { 8 + usize::from(words) * 8 };
            // One range for every path keeps the verifier from walking each of them.
            offset = opaque(offset as u64) as usize & 0x7fff;
            next = following;
        }
        Some(headers)
    }
}

#[inline(always)]
fn is_extension(next_header: u8) -> bool {
    matches!(next_header, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
}

#[inline(always)]
pub fn has_ports(protocol: u8) -> bool {
    const DCCP: u8 = IpProto::Dccp as u8;
    const SCTP: u8 = IpProto::Sctp as u8;
    const UDP_LITE: u8 = IpProto::UdpLite as u8;
    matches!(protocol, TCP | UDP | DCCP | SCTP | UDP_LITE)
}
