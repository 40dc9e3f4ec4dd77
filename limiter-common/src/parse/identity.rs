//! Senders whose address is not their own: DHCP clients, and IPv4 hosts behind NAT64.

use super::{
    Frame, Origin, Piece,
    ip::{IpHeaders, UDP},
    packet::Version,
    source::by_mac_address,
};
use crate::layout::key::Family;

const DHCP_SERVER_PORT: u16 = 67;

impl Origin {
    /// Whether it comes from 0.0.0.0.
    #[inline(always)]
    pub fn has_no_address(&self) -> bool {
        self.source.high == 0 && self.family == Family::Ipv4
    }

    /// Makes the source the IPv4 address that it stands for, if it stands for one.
    #[inline(always)]
    pub fn translate(&mut self) {
        if self.family == Family::Ipv6
            && let Some(ipv4) = self.source.behind_nat64()
        {
            self.source = ipv4;
            self.family = Family::Ipv4;
            self.version = Version::Nat64;
        }
    }

    /// As it was before [`Self::translate`], if that changed anything.
    #[inline(always)]
    pub fn untranslated(&self) -> Option<Self> {
        (self.version == Version::Nat64).then(|| Self {
            source: self.source.through_nat64(),
            family: Family::Ipv6,
            version: Version::Ipv6,
            ..*self
        })
    }
}

/// For an Ethernet frame from 0.0.0.0. If it is a DHCP request, its source becomes its MAC address.
#[inline(always)]
pub fn identify_dhcp_client(frame: &impl Frame, origin: &mut Origin) -> Option<()> {
    let headers = IpHeaders::of(frame, origin)?;
    let [_, _, high, low] = headers.transport_field(frame, 0)?;
    let is_request = u16::from_be_bytes([high, low]) == DHCP_SERVER_PORT;
    (is_request && headers.carries(UDP) && headers.piece == Piece::Whole).then_some(())?;
    by_mac_address(frame, origin)
}
