//! A packet as tc sees it.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_RECOMPUTE_CSUM, BPF_TCP_ESTABLISHED},
    helpers::generated::{bpf_skb_load_bytes, bpf_skb_store_bytes},
};

use super::{
    bytes::{copy_header, copy_out},
    maps, samples,
};
use crate::{
    host::{Carrier, Context},
    layout::plan::Hook,
    parse::{
        Frame, Origin, Wire,
        marking::{HeaderStart, Marks},
    },
};

/// The context that the kernel gave this run of the program.
pub struct Skb(*mut __sk_buff);

impl Skb {
    /// # Safety
    /// The context is the one that the kernel gave this run of the program.
    #[inline(always)]
    pub unsafe fn new(context: *mut __sk_buff) -> Self {
        Self(context)
    }
}

impl Frame for Skb {
    /// Copies it out, as it may lie in any of the packet's pages.
    #[inline(always)]
    fn header<T: Wire>(&self, offset: usize) -> Option<T> {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        copy_header(|buffer, count| unsafe {
            bpf_skb_load_bytes(self.0 as *const c_void, offset as u32, buffer, count)
        })
    }

    #[inline(always)]
    fn bytes(&self, offset: u32, count: u32) -> Option<[u8; 16]> {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        copy_out(count, |buffer, count| unsafe {
            bpf_skb_load_bytes(self.0 as *const c_void, offset, buffer, count)
        })
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        // SAFETY: the context is valid while the program runs.
        unsafe { (*self.0).len }
    }

    #[inline(always)]
    fn segment_size(&self) -> u32 {
        // SAFETY: the context is valid while the program runs.
        unsafe { (*self.0).gso_size }
    }

    #[inline(always)]
    fn is_outgoing(&self) -> bool {
        maps::settings().hook == Hook::TcEgress
    }
}

impl Carrier for Skb {
    #[inline(always)]
    fn context(&self) -> Context {
        Context::Tc(self.0)
    }

    #[inline(always)]
    fn is_live(&self) -> bool {
        true
    }

    #[inline(always)]
    fn socket_port(&self) -> u32 {
        // SAFETY: the context is the kernel's, and so is any socket that it points to.
        match unsafe { (*self.0).__bindgen_anon_2.sk.as_ref() } {
            // A connected UDP socket has this state too.
            Some(socket) if self.is_outgoing() && socket.state == BPF_TCP_ESTABLISHED => {
                socket.src_port
            }
            _ => 0,
        }
    }

    #[inline(always)]
    fn is_forwarded(&self) -> bool {
        // SAFETY: the context is the kernel's.
        unsafe { (*self.0).ingress_ifindex != 0 }
    }

    #[inline(always)]
    fn mark(&self, origin: &Origin, marks: Marks) {
        let offset = origin.ip_offset();
        let Some(mut header) = self.header::<HeaderStart>(offset) else { return };
        marks.apply(&mut header, origin.is_ipv6());
        let length = header.len() as u32;
        let flags = BPF_F_RECOMPUTE_CSUM.into();
        // SAFETY: the context is the kernel's, and the header is this long.
        unsafe {
            bpf_skb_store_bytes(self.0, offset as u32, header.as_ptr().cast(), length, flags)
        };
    }

    #[inline(always)]
    fn copy_head(&self, head: &samples::Head) {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        samples::copy_head(self.length(), head, |buffer, count| unsafe {
            bpf_skb_load_bytes(self.0 as *const c_void, 0, buffer, count)
        });
    }

    #[inline(always)]
    fn sample(&self) {
        // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
        samples::send(self.length(), |buffer, count| unsafe {
            bpf_skb_load_bytes(self.0 as *const c_void, 0, buffer, count)
        });
    }
}
