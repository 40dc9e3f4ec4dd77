//! What rules match on besides the source: destination, protocol, ports and SYN.

use network_types::{
    ip::{IpProto, Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
};

use super::{
    Field, Frame, Origin, Packet, marking,
    source::{ipv4_address, ipv6_address},
};
use crate::{
    layout::{
        key::Address,
        plan::{RuleSet, Settings},
    },
    opaque::opaque,
};

/// More than RFC 8200 recommends for any packet. Beyond them the protocol is unknown.
pub const MAX_EXTENSION_HEADERS: usize = 8;

const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
const ROUTING: u8 = IpProto::Ipv6Route as u8;
const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const DESTINATION_OPTIONS: u8 = IpProto::Ipv6Opts as u8;

const TCP_LENGTH_OFFSET: usize = 12;
const TCP_FLAGS_OFFSET: usize = 13;

/// Reads on into an IP packet, for the fields that the policy has a use for.
#[inline(always)]
pub fn flow(frame: &impl Frame, settings: &Settings, packet: &mut Packet) -> Option<()> {
    let (Packet { origin, flow }, classifier) = (packet, &settings.classifier);
    if settings.has_marks {
        flow.is_ecn_capable = marking::is_ecn_capable(frame, origin.ip_offset(), origin.is_ipv6());
    }
    let headers = IpHeaders::of(frame, origin)?;
    if classifier.has_destinations != 0 || !settings.reply_ports.is_empty() {
        flow.destination = headers.destination;
    }
    flow.protocol = Field::new(headers.protocol.map(u16::from));
    let ports = headers.ports(frame);
    flow.source_port = Field::new(ports.map(|(source, _)| source));
    flow.port = Field::new(ports.map(|(_, destination)| destination));
    if classifier.without_syn != RuleSet::MAX
        || settings.has_known_sources
        || !settings.reply_ports.is_empty()
    {
        flow.tcp_flags = Field::new(headers.tcp_flags(frame).map(u16::from));
    }
    Some(())
}

/// Counts a packet that the kernel has merged as what it is on the wire, where each segment has
/// headers of its own.
#[inline(always)]
pub fn count_segments(frame: &impl Frame, origin: &mut Origin) -> Option<()> {
    let payload = IpHeaders::of(frame, origin)?.payload_offset(frame)? as u32;
    let further = frame.length().checked_sub(payload + 1)?.checked_div(frame.segment_size())?;
    origin.segments = further + 1;
    origin.size += further * (payload - origin.offset);
    Some(())
}

/// The IP header and, in IPv6, its extensions.
#[derive(Clone, Copy)]
struct IpHeaders {
    destination: Address,
    protocol: Option<u8>,
    /// Where the protocol's header starts. A later fragment has none.
    transport: Option<usize>,
}

impl IpHeaders {
    #[inline(always)]
    fn of(frame: &impl Frame, origin: &Origin) -> Option<Self> {
        let offset = origin.ip_offset();
        if origin.is_ipv6() { Self::ipv6(frame, offset) } else { Self::ipv4(frame, offset) }
    }

    /// The source port and the destination port, if the frame holds them.
    #[inline(always)]
    fn ports(&self, frame: &impl Frame) -> Option<(u16, u16)> {
        // Every protocol with ports starts as UDP does.
        let header: UdpHdr = frame.header(self.transport?)?;
        let (source, destination) =
            (u16::from_be_bytes(header.src), u16::from_be_bytes(header.dst));
        Some(if frame.is_outgoing() { (destination, source) } else { (source, destination) })
    }

    /// Where the payload starts, in a packet that is TCP or else taken for UDP.
    #[inline(always)]
    fn payload_offset(&self, frame: &impl Frame) -> Option<usize> {
        let transport = self.transport?;
        if self.protocol != Some(IpProto::Tcp as u8) {
            return Some(transport + UdpHdr::LEN);
        }
        let [words] = frame.header::<[u8; 1]>(transport + TCP_LENGTH_OFFSET)?;
        Some(transport + usize::from(words >> 4) * 4)
    }

    #[inline(always)]
    fn tcp_flags(&self, frame: &impl Frame) -> Option<u8> {
        let [flags] = frame.header::<[u8; 1]>(self.transport? + TCP_FLAGS_OFFSET)?;
        Some(flags)
    }

    #[inline(always)]
    fn ipv4(frame: &impl Frame, offset: usize) -> Option<Self> {
        let header: Ipv4Hdr = frame.header(offset)?;
        let length = usize::from(header.vihl & 0x0f) * 4;
        let is_first = u16::from_be_bytes(header.frags) & 0x1fff == 0;
        Some(Self {
            destination: ipv4_address(if frame.is_outgoing() {
                header.src_addr
            } else {
                header.dst_addr
            }),
            protocol: Some(header.proto),
            transport: is_first.then_some(offset + length),
        })
    }

    #[inline(always)]
    fn ipv6(frame: &impl Frame, offset: usize) -> Option<Self> {
        let header: Ipv6Hdr = frame.header(offset)?;
        let mut headers = Self {
            destination: ipv6_address(if frame.is_outgoing() {
                header.src_addr
            } else {
                header.dst_addr
            }),
            protocol: None,
            transport: None,
        };
        let (mut next, mut offset) = (header.next_hdr, offset + Ipv6Hdr::LEN);
        for _ in 0..=MAX_EXTENSION_HEADERS {
            if !is_extension(next) {
                return Some(Self { protocol: Some(next), transport: Some(offset), ..headers });
            }
            let Some([following, words, high, low]) = frame.header::<[u8; 4]>(offset) else {
                break;
            };
            if next == FRAGMENT && u16::from_be_bytes([high, low]) >> 3 != 0 {
                headers.protocol = (!is_extension(following)).then_some(following);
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
