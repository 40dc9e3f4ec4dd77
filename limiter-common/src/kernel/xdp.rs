//! A frame as XDP sees it.

use aya_ebpf::{
    bindings::xdp_md,
    helpers::generated::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes, bpf_xdp_store_bytes},
    programs::XdpContext,
};

use super::{
    bytes::{copy_header, copy_out},
    samples,
};
use crate::{
    host::{Carrier, Context},
    opaque::opaque,
    parse::{
        Frame, Origin, Wire,
        marking::{HeaderStart, Marks},
    },
};

pub struct XdpFrame {
    context: *mut xdp_md,
}

impl XdpFrame {
    /// # Safety
    /// The context is the one that the kernel gave this run of the program.
    #[inline(always)]
    pub unsafe fn new(context: *mut xdp_md) -> Self {
        Self { context }
    }

    #[inline(always)]
    fn pointer<T>(&self, offset: usize) -> Option<*mut T> {
        let data = XdpContext::new(self.context);
        // Or the comparison is rewritten into a form that the verifier cannot tie to this pointer.
        let header = opaque((data.data() + offset) as u64) as usize;
        (header + size_of::<T>() <= data.data_end()).then_some(header as *mut T)
    }

    /// A driver may split a frame anywhere. With a jumbo MTU, mlx5 leaves the first buffer empty.
    #[inline(always)]
    fn copy<T: Wire>(&self, offset: usize) -> Option<T> {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        copy_header(|buffer, count| unsafe {
            bpf_xdp_load_bytes(self.context, offset as u32, buffer, count)
        })
    }
}

impl Frame for XdpFrame {
    #[inline(always)]
    fn header<T: Wire>(&self, offset: usize) -> Option<T> {
        self.header_at_hand(offset).or_else(|| {
            core::hint::cold_path();
            self.copy(offset)
        })
    }

    #[inline(always)]
    fn header_at_hand<T: Wire>(&self, offset: usize) -> Option<T> {
        // SAFETY: the header lies inside the frame, and `Wire` makes any bytes a valid `T`.
        self.pointer::<T>(offset).map(|header| unsafe { header.read_unaligned() })
    }

    #[inline(always)]
    fn bytes_at_hand<const N: usize>(&self, offset: usize) -> Option<&[u8; N]> {
        // SAFETY: the bytes lie inside the frame, which the route that reads them in place never marks.
        self.pointer(offset).map(|bytes| unsafe { &*bytes })
    }

    #[inline(always)]
    fn bytes(&self, offset: u32, count: u32) -> Option<[u8; 16]> {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        copy_out(count, |buffer, count| unsafe {
            bpf_xdp_load_bytes(self.context, offset, buffer, count)
        })
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        // SAFETY: the context is the kernel's.
        unsafe { bpf_xdp_get_buff_len(self.context) as u32 }
    }

    #[inline(always)]
    fn length_at_hand(&self) -> u32 {
        let data = XdpContext::new(self.context);
        opaque((data.data_end() - data.data()) as u64) as u32
    }
}

impl Carrier for XdpFrame {
    #[inline(always)]
    fn context(&self) -> Context {
        Context::Xdp(self.context)
    }

    #[inline(always)]
    fn is_live(&self) -> bool {
        true
    }

    #[inline(always)]
    fn mark(&self, origin: &Origin, marks: Marks) {
        let offset = origin.ip_offset();
        if let Some(header) = self.pointer::<HeaderStart>(offset) {
            // SAFETY: the header lies inside the frame, to which nothing else refers.
            marks.apply(unsafe { &mut *header }, origin.is_ipv6());
        } else if let Some(mut header) = self.copy::<HeaderStart>(offset) {
            marks.apply(&mut header, origin.is_ipv6());
            let length = header.len() as u32;
            // SAFETY: the context is the kernel's, and the header is this long.
            unsafe {
                bpf_xdp_store_bytes(self.context, offset as u32, header.as_mut_ptr().cast(), length)
            };
        }
    }

    #[inline(always)]
    fn copy_head(&self, head: &samples::Head) {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        let copy = |buffer, count| unsafe { bpf_xdp_load_bytes(self.context, 0, buffer, count) };
        samples::copy_head(self.length(), head, copy);
    }

    #[inline(always)]
    fn sample(&self) {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        let copy = |buffer, count| unsafe { bpf_xdp_load_bytes(self.context, 0, buffer, count) };
        samples::send(self.length(), copy);
    }
}
