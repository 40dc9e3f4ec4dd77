//! A captured packet, dressed as the Ethernet frame that the data path expects.

use limiter_common::{
    host::Carrier,
    layout::key::Family,
    parse::{self, Frame, Kind, Origin, Wire},
};
use pcap_file::DataLink;

use crate::problem::Problem;

const ETHERNET_LENGTH: usize = 14;

#[derive(Clone, Copy)]
pub struct CapturedFrame<'a> {
    ethernet: [u8; ETHERNET_LENGTH],
    /// As much as was captured of what follows the link-layer header.
    payload: &'a [u8],
    payload_length: u32,
}

/// What follows a frame's Ethernet header.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    /// As much as was captured.
    pub bytes: &'a [u8],
    pub length: usize,
    /// Where the packet starts, after any tags and labels.
    pub start: usize,
    pub is_ip: bool,
}

impl<'a> CapturedFrame<'a> {
    pub fn new(link: DataLink, data: &'a [u8], original_length: u32) -> Result<Self, Problem> {
        // The header's length, and where it has the type of its payload and the sender's address.
        let (header_length, ether_type, sender) = match link {
            DataLink::ETHERNET => (ETHERNET_LENGTH, Some(12), Some(6)),
            DataLink::LINUX_SLL => (16, Some(14), Some(6)),
            DataLink::LINUX_SLL2 => (20, Some(0), Some(12)),
            DataLink::NULL | DataLink::LOOP => (4, None, None),
            // Some systems write their own number for raw IP.
            DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 | DataLink::Unknown(12 | 14) => {
                (0, None, None)
            }
            other => {
                return Err(Problem::new(
                    format!("the capture's link type is {other:?}, which limiter cannot read"),
                    "capture on an Ethernet or IP interface, or with `tcpdump -i any`",
                ));
            }
        };
        let length = original_length.max(data.len() as u32).saturating_sub(header_length as u32);
        let Some((header, payload)) = data.split_at_checked(header_length) else {
            return Ok(Self::raw_ip(&[], length));
        };
        let mut frame = Self::raw_ip(payload, length);
        if let Some((ether_type, sender)) = ether_type.zip(sender) {
            frame.ethernet[6..12].copy_from_slice(&header[sender..][..6]);
            frame.ethernet[12..].copy_from_slice(&header[ether_type..][..2]);
        }
        Ok(frame)
    }

    pub fn raw_ip(payload: &'a [u8], length: u32) -> Self {
        let mut ethernet = [0; ETHERNET_LENGTH];
        let is_ipv6 = payload.first().is_some_and(|first| first >> 4 == 6);
        ethernet[12..].copy_from_slice(&if is_ipv6 { [0x86, 0xdd] } else { [0x08, 0x00] });
        // The data path has 24 bits for a size.
        Self { ethernet, payload, payload_length: length.min(1 << 23) }
    }

    /// The data path knows neighbour discovery by its MAC address. This gives back its IPv6 source.
    pub(super) fn with_neighbour_source(&self, packet: Origin) -> Origin {
        if packet.kind != Kind::Control {
            return packet;
        }
        let inside = self.payload.get(self.contents().start..).unwrap_or_default();
        match parse::origin(&inside, false) {
            mut ip @ Origin { family: Family::Ipv6, .. } => {
                ip.size = packet.size;
                ip
            }
            _ => packet,
        }
    }

    /// The same link-layer header, on other contents.
    pub(super) fn carrying<'b>(&self, payload: &'b [u8], length: u32) -> CapturedFrame<'b> {
        CapturedFrame { ethernet: self.ethernet, payload, payload_length: length }
    }

    pub(super) fn contents(&self) -> Contents<'a> {
        let origin = parse::origin(self, true);
        Contents {
            bytes: self.payload,
            length: self.payload_length as usize,
            start: origin.ip_offset().saturating_sub(ETHERNET_LENGTH),
            is_ip: origin.kind == Kind::Ip,
        }
    }

    pub fn is_cut_short(&self) -> bool {
        self.payload.len() < self.payload_length as usize
    }
}

impl Carrier for CapturedFrame<'_> {}

impl Frame for CapturedFrame<'_> {
    fn header<T: Wire>(&self, offset: usize) -> Option<T> {
        match offset.checked_sub(ETHERNET_LENGTH) {
            Some(offset) => parse::header_in(self.payload, offset),
            None => parse::header_in(&self.ethernet, offset),
        }
    }

    fn length(&self) -> u32 {
        self.payload_length + ETHERNET_LENGTH as u32
    }
}
