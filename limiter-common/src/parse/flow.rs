//! What rules match on besides the source: destination, protocol, ports and SYN.

use network_types::{
    ip::{IpProto, Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
};

use crate::{
    layout::key::Address,
    opaque::opaque,
    parse::source::{Frame, ipv4_address, ipv6_address},
};

/// More than RFC 8200 recommends for any packet. Beyond them the protocol is unknown.
pub const MAX_EXTENSION_HEADERS: usize = 8;

const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
const ROUTING: u8 = IpProto::Ipv6Route as u8;
const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
const DESTINATION_OPTIONS: u8 = IpProto::Ipv6Opts as u8;

const TCP_LENGTH_OFFSET: usize = 12;
const TCP_FLAGS_OFFSET: usize = 13;
const TCP_SYN: u8 = 0x02;
const TCP_ACK: u8 = 0x10;

#[derive(Clone, Copy)]
pub struct Flow {
    pub destination: Address,
    pub protocol: Option<u8>,
    /// Where the protocol's header starts. A later fragment has none.
    transport: Option<usize>,
}

impl Flow {
    /// Reads the packet whose IP header is at `offset`.
    #[inline(always)]
    pub fn of(frame: &impl Frame, offset: usize, is_ipv6: bool) -> Option<Self> {
        if is_ipv6 { Self::ipv6(frame, offset) } else { Self::ipv4(frame, offset) }
    }

    /// The source port and the destination port, if the frame holds them.
    #[inline(always)]
    pub fn ports(&self, frame: &impl Frame) -> Option<(u16, u16)> {
        // Every protocol with ports starts as UDP does.
        let header: &UdpHdr = frame.header(self.transport?)?;
        let (source, destination) =
            (u16::from_be_bytes(header.src), u16::from_be_bytes(header.dst));
        Some(if frame.is_outgoing() { (destination, source) } else { (source, destination) })
    }

    /// Where the payload starts, in a packet that is TCP or else taken for UDP.
    #[inline(always)]
    pub fn payload_offset(&self, frame: &impl Frame) -> Option<usize> {
        let transport = self.transport?;
        if self.protocol != Some(IpProto::Tcp as u8) {
            return Some(transport + UdpHdr::LEN);
        }
        let [words] = frame.header::<[u8; 1]>(transport + TCP_LENGTH_OFFSET)?;
        Some(transport + usize::from(words >> 4) * 4)
    }

    /// Whether this, read as TCP, opens a connection.
    #[inline(always)]
    pub fn is_syn(&self, frame: &impl Frame) -> Option<bool> {
        let [flags] = frame.header::<[u8; 1]>(self.transport? + TCP_FLAGS_OFFSET)?;
        Some(flags & (TCP_SYN | TCP_ACK) == TCP_SYN)
    }

    #[inline(always)]
    fn ipv4(frame: &impl Frame, offset: usize) -> Option<Self> {
        let header: &Ipv4Hdr = frame.header(offset)?;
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
        let header: &Ipv6Hdr = frame.header(offset)?;
        let mut flow = Self {
            destination: ipv6_address(if frame.is_outgoing() {
                &header.src_addr
            } else {
                &header.dst_addr
            }),
            protocol: None,
            transport: None,
        };
        let (mut next, mut offset) = (header.next_hdr, offset + Ipv6Hdr::LEN);
        for _ in 0..=MAX_EXTENSION_HEADERS {
            if !is_extension(next) {
                return Some(Self { protocol: Some(next), transport: Some(offset), ..flow });
            }
            let Some(&[following, words, high, low]) = frame.header::<[u8; 4]>(offset) else {
                break;
            };
            if next == FRAGMENT && u16::from_be_bytes([high, low]) >> 3 != 0 {
                flow.protocol = (!is_extension(following)).then_some(following);
                break;
            }
            offset += if next == FRAGMENT { 8 } else { 8 + usize::from(words) * 8 };
            // One range for every path keeps the verifier from walking each of them.
            offset = opaque(offset as u64) as usize & 0x7fff;
            next = following;
        }
        Some(flow)
    }
}

#[inline(always)]
fn is_extension(next_header: u8) -> bool {
    matches!(next_header, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
}
