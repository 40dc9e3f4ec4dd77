//! The frames whose headers lie at known offsets: IP with no options and no extensions, behind at
//! most one VLAN tag. For those, each function here gives what the full parser would.

use core::ops::RangeInclusive;

use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
    vlan::VlanHdr,
};

use super::{
    Flow, Frame, Kind, Origin, Wire,
    flow::{read_network, read_transport},
    header_in,
    ip::IpHeaders,
    source::{self, IPV4, IPV6, is_vlan},
};
use crate::layout::control::Control;

/// An IP header, and as much as UDP or ICMP has after it.
pub const IPV4_START: usize = Ipv4Hdr::LEN + UdpHdr::LEN;
pub const IPV6_START: usize = Ipv6Hdr::LEN + UdpHdr::LEN;

/// What the link-layer headers say.
#[derive(Clone, Copy)]
pub struct Link {
    ether_type: u16,
    /// Of the IP header.
    pub offset: u32,
}

impl Link {
    /// Of an incoming Ethernet frame.
    #[inline(always)]
    pub fn of(frame: &impl Frame) -> Option<Self> {
        let ether_type = frame.header_at_hand::<EthHdr>(0)?.ether_type;
        let untagged = Self { ether_type, offset: EthHdr::LEN as u32 };
        if untagged.is_ipv4() {
            return Some(untagged);
        }
        core::hint::cold_path();
        if !is_vlan(ether_type) {
            return Some(untagged);
        }
        let ether_type = frame.header_at_hand::<VlanHdr>(EthHdr::LEN)?.ether_type;
        Some(Self { ether_type, offset: (EthHdr::LEN + VlanHdr::LEN) as u32 })
    }

    #[inline(always)]
    pub fn is_ipv4(self) -> bool {
        self.ether_type == IPV4
    }

    #[inline(always)]
    pub fn is_ipv6(self) -> bool {
        self.ether_type == IPV6
    }
}

/// A frame from its IP header on. One check of bounds covers its first `N` bytes.
pub struct Datagram<'a, F, const N: usize> {
    frame: &'a F,
    offset: u32,
    start: &'a [u8; N],
}

impl<'a, F: Frame, const N: usize> Datagram<'a, F, N> {
    #[inline(always)]
    pub fn at(frame: &'a F, offset: u32) -> Option<Self> {
        Some(Self { frame, offset, start: frame.bytes_at_hand(offset as usize)? })
    }

    /// Its offsets count from the IP header. Nothing for neighbour discovery, or for a source that
    /// may not be what it seems.
    #[inline(always)]
    pub fn origin(&self, control: &Control) -> Option<Origin> {
        let mut origin = Origin::unparsed(0);
        let claimed = if N == IPV4_START {
            origin.kind = source::ipv4(self, 0, &mut origin)?;
            (!origin.has_no_address()).then_some(())?;
            u16::from_be_bytes(self.header::<Ipv4Hdr>(0)?.tot_len).into()
        } else {
            origin.kind = source::ipv6(self, 0, &mut origin)?;
            (origin.kind == Kind::Ip && origin.source.behind_nat64().is_none()).then_some(())?;
            let payload = u16::from_be_bytes(self.header::<Ipv6Hdr>(0)?.payload_len);
            Ipv6Hdr::LEN as u32 + u32::from(payload)
        };
        origin.size = self.size(claimed, control)?;
        Some(origin)
    }

    /// Leaves out the offsets. Gives nothing for a fragment, or if the protocol's
    /// header does not come straight after a fixed IP header.
    #[inline(always)]
    pub fn flow(&self, origin: &Origin, flow: &mut Flow) -> Option<()> {
        let headers = IpHeaders::bare(self, N == IPV6_START)?;
        read_network(&headers, origin, flow);
        read_transport(self, &headers, flow)
    }

    /// From the start of the frame.
    #[inline(always)]
    pub fn transport_offset(&self) -> u32 {
        self.offset + (N - UdpHdr::LEN) as u32
    }

    /// From the start of the frame.
    #[inline(always)]
    pub fn payload_offset(&self) -> Option<u32> {
        let headers = IpHeaders::bare(self, N == IPV6_START)?;
        Some(self.offset + headers.payload_offset(self)? as u32)
    }

    /// What the frame holds, mostly without asking the kernel whether it has further buffers.
    ///
    /// Few drivers split a frame of an ordinary size. One that does is found out by the first packet
    /// that goes on past its first buffer, and from then on the kernel is always asked.
    #[inline(always)]
    fn size(&self, claimed: u32, control: &Control) -> Option<u32> {
        const ORDINARY: RangeInclusive<u32> = 46..=1504;
        let at_hand = self.frame.length_at_hand().wrapping_sub(self.offset);
        if ORDINARY.contains(&at_hand) && claimed <= at_hand && control.splits_frames.own() == 0 {
            return Some(at_hand);
        }
        core::hint::cold_path();
        let size = self.length();
        if size != at_hand && at_hand <= *ORDINARY.end() && control.splits_frames.own() == 0 {
            control.splits_frames.set(1);
        }
        (size <= u16::MAX.into()).then_some(size)
    }
}

impl<F: Frame, const N: usize> Frame for Datagram<'_, F, N> {
    #[inline(always)]
    fn header<T: Wire>(&self, offset: usize) -> Option<T> {
        match offset + size_of::<T>() <= N {
            true => header_in(self.start, offset),
            false => self.frame.header_at_hand(self.offset as usize + offset),
        }
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        self.frame.length().wrapping_sub(self.offset)
    }
}
