//! Finds a frame's source, one bounds-checked header at a time.

use network_types::{
    eth::{EthHdr, EtherType},
    ip::{IpProto, Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
    vlan::VlanHdr,
};

use crate::{
    classify::{rules as classify, rules::RuleSet},
    layout::key::{Address, Family},
    parse::marking::{self, Marks},
    pipeline::{host::Host, simple::Request, stages as datapath, stages::Verdict},
};

pub const MAX_VLAN_TAGS: usize = 4;

const IPV4: u16 = EtherType::Ipv4 as u16;
const IPV6: u16 = EtherType::Ipv6 as u16;
const ARP: u16 = EtherType::Arp as u16;
const PPPOE_DISCOVERY: u16 = 0x8863_u16.to_be();
const PPPOE_SESSION: u16 = 0x8864_u16.to_be();

const PPP_IPV4: u16 = 0x0021;
const PPP_IPV6: u16 = 0x0057;
/// Protocol numbers from here on negotiate the link (RFC 1661, section 2).
const PPP_FIRST_CONTROL: u16 = 0x8000;

/// Router solicitation to redirect (RFC 4861).
const NEIGHBOUR_DISCOVERY: core::ops::RangeInclusive<u8> = 133..=137;

/// A structure that any bytes can be read as.
///
/// # Safety
/// It has an alignment of one, no padding, and no invalid bit pattern.
pub unsafe trait Wire {}

/// A header that may stand at an odd address, as it can in a capture file.
#[repr(C, packed)]
struct Packed<T>(T);

// SAFETY: each of these is packed or holds only bytes, and has only integer fields.
unsafe impl<const N: usize> Wire for [u8; N] {}
// SAFETY: as above.
unsafe impl Wire for Packed<EthHdr> {}
// SAFETY: as above.
unsafe impl Wire for Packed<VlanHdr> {}
// SAFETY: as above.
unsafe impl Wire for Ipv4Hdr {}
// SAFETY: as above.
unsafe impl Wire for Ipv6Hdr {}
// SAFETY: as above.
unsafe impl Wire for UdpHdr {}

pub trait Frame: Sized {
    /// The header at `offset`, if all of it can be read.
    fn header<T: Wire>(&self, offset: usize) -> Option<&T>;
    /// The whole frame's length, which may be more than can be read.
    fn length(&self) -> u32;

    /// An outgoing frame is read in a mirror: its destination stands for its source, and so on.
    #[inline(always)]
    fn is_outgoing(&self) -> bool {
        false
    }

    /// A seam, like those of [`Host`].
    #[inline(always)]
    fn triage(&self, host: &impl Host, request: &mut Request) -> Option<Verdict> {
        datapath::triage_any(host, self, request)
    }

    /// Another seam.
    #[inline(always)]
    fn rules_by_flow(&self, host: &impl Host, offset: usize, is_ipv6: bool) -> RuleSet {
        classify::by_flow(host, self, offset, is_ipv6).unwrap_or(RuleSet::MAX)
    }

    /// And another.
    #[inline(always)]
    fn is_ecn_capable(&self, offset: usize, is_ipv6: bool) -> bool {
        marking::is_ecn_capable(self, offset, is_ipv6)
    }

    /// Rewrites the IP header at `offset`, in a frame that is going anywhere.
    #[inline(always)]
    fn mark(&self, _offset: usize, _is_ipv6: bool, _marks: Marks) {}

    /// Copies the frame to whoever is capturing drops.
    #[inline(always)]
    fn sample(&self) {}
}

pub fn header_in<T: Wire>(bytes: &[u8], offset: usize) -> Option<&T> {
    const { assert!(align_of::<T>() == 1) };
    let bytes = bytes.get(offset..offset + size_of::<T>())?;
    // SAFETY: `bytes` is as long as `T`, and `Wire` makes any bytes a valid `T`.
    Some(unsafe { &*bytes.as_ptr().cast() })
}

impl Frame for &[u8] {
    fn header<T: Wire>(&self, offset: usize) -> Option<&T> {
        header_in(self, offset)
    }

    fn length(&self) -> u32 {
        self.len() as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ip,
    /// ARP, PPP control or neighbour discovery, without which the link stops working.
    Control,
    NotIp,
    /// Cut short, not the IP version that it claims, or under too many tags.
    Malformed,
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub kind: Kind,
    pub family: Family,
    pub source: Address,
    /// What the frame really holds after its link-layer headers.
    pub size: u32,
}

impl Packet {
    #[inline(always)]
    fn unparsed(size: u32) -> Self {
        Self { kind: Kind::Malformed, family: Family::Mac, source: Address::default(), size }
    }
}

/// What [`parse`] gives, if the frame is IPv4 straight after an Ethernet header.
#[inline(always)]
pub fn untagged_ipv4(frame: &impl Frame) -> Option<Packet> {
    if { frame.header::<Packed<EthHdr>>(0)?.0.ether_type } != IPV4 {
        return None;
    }
    let mut packet = Packet::unparsed(frame.length().wrapping_sub(EthHdr::LEN as u32));
    packet.kind = ipv4(frame, EthHdr::LEN, &mut packet)?;
    Some(packet)
}

#[inline(always)]
pub fn parse(frame: &impl Frame, has_ethernet: bool) -> Packet {
    let mut packet = Packet::unparsed(frame.length());
    let mut offset = 0;
    let kind = if has_ethernet {
        ethernet(frame, &mut offset, &mut packet)
    } else {
        bare_ip(frame, &mut packet)
    };
    packet.kind = kind.unwrap_or(Kind::Malformed);
    packet.size = packet.size.wrapping_sub(offset as u32);
    packet
}

#[inline(always)]
fn bare_ip(frame: &impl Frame, packet: &mut Packet) -> Option<Kind> {
    match frame.header::<[u8; 1]>(0)?[0] >> 4 {
        4 => ipv4(frame, 0, packet),
        _ => ipv6(frame, 0, packet),
    }
}

#[inline(always)]
fn ethernet(frame: &impl Frame, offset: &mut usize, packet: &mut Packet) -> Option<Kind> {
    let header: &Packed<EthHdr> = frame.header(0)?;
    *offset = EthHdr::LEN;
    let kind = match unwrap_link(frame, offset, header.0.ether_type)? {
        IPV4 => ipv4(frame, *offset, packet)?,
        IPV6 => ipv6(frame, *offset, packet)?,
        ARP | PPPOE_DISCOVERY => Kind::Control,
        _ => Kind::NotIp,
    };
    if kind == Kind::Control {
        let [a, b, c, d, e, f] = header.0.src_addr;
        packet.family = Family::Mac;
        packet.source = Address { high: u64::from_be_bytes([a, b, c, d, e, f, 0, 0]), low: 0 };
    }
    Some(kind)
}

/// Steps over VLAN tags and a PPPoE session header, and gives the type of what is inside.
#[inline(always)]
fn unwrap_link(frame: &impl Frame, offset: &mut usize, mut ether_type: u16) -> Option<u16> {
    for _ in 0..MAX_VLAN_TAGS {
        if !is_vlan(ether_type) {
            break;
        }
        ether_type = frame.header::<Packed<VlanHdr>>(*offset)?.0.ether_type;
        *offset += VlanHdr::LEN;
    }
    if is_vlan(ether_type) {
        return None;
    }
    if ether_type != PPPOE_SESSION {
        return Some(ether_type);
    }
    let &[.., first, second] = frame.header::<[u8; 8]>(*offset)?;
    // An odd first byte is a protocol field compressed to one byte (RFC 1661, section 6.5).
    let (protocol, length) = match first & 1 {
        0 => (u16::from_be_bytes([first, second]), 8),
        _ => (u16::from(first), 7),
    };
    *offset += length;
    Some(match protocol {
        PPP_IPV4 => IPV4,
        PPP_IPV6 => IPV6,
        PPP_FIRST_CONTROL.. => PPPOE_DISCOVERY,
        _ => PPPOE_SESSION,
    })
}

#[inline(always)]
fn is_vlan(ether_type: u16) -> bool {
    ether_type == EtherType::Ieee8021q as u16
        || ether_type == EtherType::Ieee8021ad as u16
        || ether_type == EtherType::Ieee8021QinQ1 as u16
}

#[inline(always)]
fn ipv4(frame: &impl Frame, offset: usize, packet: &mut Packet) -> Option<Kind> {
    let header: &Ipv4Hdr = frame.header(offset)?;
    // Version 4, and a header of at least five words.
    if !(0x45..=0x4f).contains(&header.vihl) {
        return None;
    }
    packet.family = Family::Ipv4;
    packet.source =
        ipv4_address(if frame.is_outgoing() { header.dst_addr } else { header.src_addr });
    Some(Kind::Ip)
}

#[inline(always)]
fn ipv6(frame: &impl Frame, offset: usize, packet: &mut Packet) -> Option<Kind> {
    let header: &Ipv6Hdr = frame.header(offset)?;
    if header.vcf[0] >> 4 != 6 {
        return None;
    }
    packet.family = Family::Ipv6;
    packet.source =
        ipv6_address(if frame.is_outgoing() { &header.dst_addr } else { &header.src_addr });
    // Routers lower the hop limit, so only a neighbour can claim the control budget.
    let is_discovery = header.next_hdr == IpProto::Ipv6Icmp as u8
        && header.hop_limit == 255
        && frame
            .header::<[u8; 1]>(offset + Ipv6Hdr::LEN)
            .is_some_and(|[icmp_type]| NEIGHBOUR_DISCOVERY.contains(icmp_type));
    Some(if is_discovery { Kind::Control } else { Kind::Ip })
}

#[inline(always)]
pub(crate) fn ipv4_address(bytes: [u8; 4]) -> Address {
    Address { high: u64::from(u32::from_be_bytes(bytes)) << 32, low: 0 }
}

#[inline(always)]
pub(crate) fn ipv6_address(bytes: &[u8; 16]) -> Address {
    let [high, low]: [[u8; 8]; 2] = bytemuck::cast(*bytes);
    Address { high: u64::from_be_bytes(high), low: u64::from_be_bytes(low) }
}
