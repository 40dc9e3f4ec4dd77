//! Rewrites the DSCP and ECN fields of an IP header.

use bytemuck::{NoUninit, Zeroable};

pub(super) const ECN: u8 = 0b11;

/// The start of an IP header, as far as the IPv4 checksum.
pub type HeaderStart = [u8; 12];

/// High byte: the bits of the traffic class to replace. Low byte: their new values.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, Zeroable)]
pub struct Marks(pub u16);

impl Marks {
    #[inline(always)]
    pub fn with_dscp(self, dscp: u8) -> Self {
        Self(self.0 & 0x0303 | 0xfc00 | u16::from(dscp << 2))
    }

    #[inline(always)]
    pub fn with_congestion(self) -> Self {
        Self(self.0 | 0x0303)
    }

    #[inline(always)]
    pub fn apply(self, header: &mut HeaderStart, is_ipv6: bool) {
        let old = u16::from_be_bytes([header[0], header[1]]);
        let shift = class_shift(is_ipv6);
        let new = old & !((self.0 >> 8) << shift) | (self.0 & 0xff) << shift;
        [header[0], header[1]] = new.to_be_bytes();
        if !is_ipv6 {
            // RFC 1624, equation 3.
            let checksum = u16::from_be_bytes([header[10], header[11]]);
            let sum = u32::from(!checksum) + u32::from(!old) + u32::from(new);
            let sum = (sum & 0xffff) + (sum >> 16);
            [header[10], header[11]] = (!((sum + (sum >> 16)) as u16)).to_be_bytes();
        }
    }
}

/// How far the traffic class stands from the end of the header's first two bytes.
#[inline(always)]
fn class_shift(is_ipv6: bool) -> u32 {
    if is_ipv6 { 4 } else { 0 }
}
