//! The bytes of one frame, wherever they are kept.

use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    udp::UdpHdr,
    vlan::VlanHdr,
};

/// A header that any bytes can be read as.
///
/// # Safety
/// It has no padding and no invalid bit pattern.
pub unsafe trait Wire {}

// SAFETY: each of these holds only bytes and integers, with no gap between them.
unsafe impl<const N: usize> Wire for [u8; N] {}
// SAFETY: as above.
unsafe impl Wire for EthHdr {}
// SAFETY: as above.
unsafe impl Wire for VlanHdr {}
// SAFETY: as above.
unsafe impl Wire for Ipv4Hdr {}
// SAFETY: as above.
unsafe impl Wire for Ipv6Hdr {}
// SAFETY: as above.
unsafe impl Wire for UdpHdr {}

pub trait Frame {
    /// A copy of the header at `offset`, if all of it can be read. The compiler loads only the
    /// fields that are used.
    fn header<T: Wire>(&self, offset: usize) -> Option<T>;

    /// [`Self::header`], which may give nothing for one that would be slow to reach.
    #[inline(always)]
    fn header_at_hand<T: Wire>(&self, offset: usize) -> Option<T> {
        self.header(offset)
    }

    /// Bytes of its first buffer, in place.
    #[inline(always)]
    fn bytes_at_hand<const N: usize>(&self, _offset: usize) -> Option<&[u8; N]> {
        None
    }

    /// From 1 to 16 bytes and then zeroes, wherever in the frame they lie.
    #[inline(always)]
    fn bytes(&self, offset: u32, count: u32) -> Option<[u8; 16]> {
        let mut bytes = [0; 16];
        for (byte, offset) in bytes.iter_mut().zip(offset..offset + count) {
            [*byte] = self.header(offset as usize)?;
        }
        Some(bytes)
    }

    /// The whole frame's length, which may be more than can be read.
    fn length(&self) -> u32;

    /// That of its first buffer.
    #[inline(always)]
    fn length_at_hand(&self) -> u32 {
        self.length()
    }

    /// The payload of each segment, in a packet that the kernel has merged. Otherwise zero.
    #[inline(always)]
    fn segment_size(&self) -> u32 {
        0
    }

    /// An outgoing frame is read in a mirror: its destination stands for its source, and so on.
    #[inline(always)]
    fn is_outgoing(&self) -> bool {
        false
    }
}

#[inline(always)]
pub fn header_in<T: Wire>(bytes: &[u8], offset: usize) -> Option<T> {
    let bytes = bytes.get(offset..offset + size_of::<T>())?;
    // SAFETY: `bytes` is as long as `T`, and `Wire` makes any bytes a valid `T`.
    Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

impl Frame for &[u8] {
    fn header<T: Wire>(&self, offset: usize) -> Option<T> {
        header_in(self, offset)
    }

    fn bytes_at_hand<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        self.get(offset..)?.first_chunk()
    }

    fn length(&self) -> u32 {
        self.len() as u32
    }
}
