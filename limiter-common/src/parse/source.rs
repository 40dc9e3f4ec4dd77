//! Finds a frame's source, one bounds-checked header at a time.

use network_types::{
    eth::{EthHdr, EtherType},
    ip::{IpProto, Ipv4Hdr, Ipv6Hdr},
    vlan::VlanHdr,
};

use super::{Frame, Kind, Origin, packet::Version};
use crate::layout::key::{Address, Family};

pub const MAX_VLAN_TAGS: usize = 4;

/// It is read by itself, as in a copy of the whole header it would be misaligned.
const SOURCE_MAC_OFFSET: usize = 6;

pub(super) const IPV4: u16 = EtherType::Ipv4 as u16;
pub(super) const IPV6: u16 = EtherType::Ipv6 as u16;
const ARP: u16 = EtherType::Arp as u16;
const MPLS: u16 = 0x8847_u16.to_be();
const MPLS_MULTICAST: u16 = 0x8848_u16.to_be();
const PPPOE_DISCOVERY: u16 = 0x8863_u16.to_be();
const PPPOE_SESSION: u16 = 0x8864_u16.to_be();

const PPP_IPV4: u16 = 0x0021;
const PPP_IPV6: u16 = 0x0057;
const PPP_MPLS: u16 = 0x0281;
/// Protocol numbers from here on negotiate the link (RFC 1661, section 2).
const PPP_FIRST_CONTROL: u16 = 0x8000;

/// Router solicitation to redirect (RFC 4861).
const NEIGHBOUR_DISCOVERY: core::ops::RangeInclusive<u8> = 133..=137;

impl Origin {
    #[inline(always)]
    pub(super) fn unparsed(size: u32) -> Self {
        let source = Address::default();
        Self {
            source,
            size,
            offset: 0,
            segments: 1,
            kind: Kind::Malformed,
            family: Family::Mac,
            ttl: 0,
            version: Version::Ipv4,
        }
    }
}

#[inline(always)]
pub fn origin(frame: &impl Frame, has_ethernet: bool) -> Origin {
    let mut origin = Origin::unparsed(frame.length());
    let mut offset = 0;
    let kind = if has_ethernet {
        ethernet(frame, &mut offset, &mut origin)
    } else {
        ip(frame, 0, &mut origin)
    };
    origin.kind = kind.unwrap_or(Kind::Malformed);
    origin.size = origin.size.wrapping_sub(offset as u32);
    origin.offset = offset as u32;
    origin
}

#[inline(always)]
fn ip(frame: &impl Frame, offset: usize, origin: &mut Origin) -> Option<Kind> {
    match frame.header::<[u8; 1]>(offset)?[0] >> 4 {
        4 => ipv4(frame, offset, origin),
        _ => ipv6(frame, offset, origin),
    }
}

#[inline(always)]
fn ethernet(frame: &impl Frame, offset: &mut usize, origin: &mut Origin) -> Option<Kind> {
    let header: EthHdr = frame.header(0)?;
    *offset = EthHdr::LEN;
    let kind = match unwrap_link(frame, offset, header.ether_type)? {
        IPV4 => ipv4(frame, *offset, origin)?,
        IPV6 => ipv6(frame, *offset, origin)?,
        ARP | PPPOE_DISCOVERY => Kind::Control,
        MPLS | MPLS_MULTICAST => Kind::Labelled,
        _ => Kind::NotIp,
    };
    if kind == Kind::Control {
        by_mac_address(frame, origin)?;
    }
    Some(kind)
}

#[inline(always)]
pub(super) fn by_mac_address(frame: &impl Frame, origin: &mut Origin) -> Option<()> {
    let [a, b, c, d, e, f] = frame.header(SOURCE_MAC_OFFSET)?;
    origin.family = Family::Mac;
    origin.source = Address { high: u64::from_be_bytes([a, b, c, d, e, f, 0, 0]), low: 0 };
    Some(())
}

/// Takes the IP packet at `offset`, inside labels or a tunnel, for the frame's own.
#[inline(always)]
pub(super) fn move_inside(frame: &impl Frame, offset: usize, origin: &mut Origin) -> Option<()> {
    let mut inner = Origin { offset: offset as u32, kind: Kind::Ip, ..*origin };
    ip(frame, inner.ip_offset(), &mut inner)?;
    *origin = inner;
    Some(())
}

/// Steps over VLAN tags and a PPPoE session header, and gives the type of what is inside.
#[inline(always)]
fn unwrap_link(frame: &impl Frame, offset: &mut usize, mut ether_type: u16) -> Option<u16> {
    for _ in 0..MAX_VLAN_TAGS {
        if !is_vlan(ether_type) {
            break;
        }
        ether_type = frame.header::<VlanHdr>(*offset)?.ether_type;
        *offset += VlanHdr::LEN;
    }
    if is_vlan(ether_type) {
        return None;
    }
    if ether_type != PPPOE_SESSION {
        return Some(ether_type);
    }
    let [.., first, second] = frame.header::<[u8; 8]>(*offset)?;
    // An odd first byte is a protocol field compressed to one byte (RFC 1661, section 6.5).
    let (protocol, length) = match first & 1 {
        0 => (u16::from_be_bytes([first, second]), 8),
        _ => (u16::from(first), 7),
    };
    *offset += length;
    Some(match protocol {
        PPP_IPV4 => IPV4,
        PPP_IPV6 => IPV6,
        PPP_MPLS => MPLS,
        PPP_FIRST_CONTROL.. => PPPOE_DISCOVERY,
        _ => PPPOE_SESSION,
    })
}

#[inline(always)]
pub(super) fn is_vlan(ether_type: u16) -> bool {
    ether_type == EtherType::Ieee8021q as u16
        || ether_type == EtherType::Ieee8021ad as u16
        || ether_type == EtherType::Ieee8021QinQ1 as u16
}

#[inline(always)]
pub(super) fn ipv4(frame: &impl Frame, offset: usize, origin: &mut Origin) -> Option<Kind> {
    let header: Ipv4Hdr = frame.header(offset)?;
    // Version 4, and a header of at least five words.
    if !(0x45..=0x4f).contains(&header.vihl) {
        return None;
    }
    origin.family = Family::Ipv4;
    origin.version = Version::Ipv4;
    origin.ttl = hop_count(frame, header.ttl);
    origin.source =
        ipv4_address(if frame.is_outgoing() { header.dst_addr } else { header.src_addr });
    Some(Kind::Ip)
}

#[inline(always)]
pub(super) fn ipv6(frame: &impl Frame, offset: usize, origin: &mut Origin) -> Option<Kind> {
    let header: Ipv6Hdr = frame.header(offset)?;
    if header.vcf[0] >> 4 != 6 {
        return None;
    }
    origin.family = Family::Ipv6;
    origin.version = Version::Ipv6;
    origin.ttl = hop_count(frame, header.hop_limit);
    origin.source =
        ipv6_address(if frame.is_outgoing() { header.dst_addr } else { header.src_addr });
    // Routers lower the hop limit, so only a neighbour can claim the control budget.
    let is_discovery = header.next_hdr == IpProto::Ipv6Icmp as u8
        && header.hop_limit == 255
        && frame
            .header::<[u8; 1]>(offset + Ipv6Hdr::LEN)
            .is_some_and(|[icmp_type]| NEIGHBOUR_DISCOVERY.contains(&icmp_type));
    Some(if is_discovery { Kind::Control } else { Kind::Ip })
}

/// An outgoing packet's TTL says nothing of its destination.
#[inline(always)]
fn hop_count(frame: &impl Frame, ttl: u8) -> u8 {
    if frame.is_outgoing() { 0 } else { ttl }
}

#[inline(always)]
pub(super) fn ipv4_address(bytes: [u8; 4]) -> Address {
    Address { high: u64::from(u32::from_be_bytes(bytes)) << 32, low: 0 }
}

#[inline(always)]
pub(super) fn ipv6_address(bytes: [u8; 16]) -> Address {
    let [high, low]: [[u8; 8]; 2] = bytemuck::cast(bytes);
    Address { high: u64::from_be_bytes(high), low: u64::from_be_bytes(low) }
}
