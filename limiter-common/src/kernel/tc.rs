//! A packet as tc sees it.

use core::ffi::c_void;

use crate::{
    layout::plan::Hook,
    parse::{Frame, Wire, connection::Ends, marking::HeaderStart},
    pipeline::{self, Carrier, Host, Verdict, Work, steps::FrameStep},
};
use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_RECOMPUTE_CSUM},
    helpers::generated::{bpf_skb_load_bytes, bpf_skb_store_bytes},
};

use super::{
    Kernel,
    bytes::{copy_header, copy_out},
    samples, sockets,
    steps::{self, Answer, frame_function},
};

frame_function!(limiter_tc_triage(__sk_buff => skb: Skb, work) {
    pipeline::triage(&Kernel, &skb, work)
});

frame_function!(limiter_tc_mark(__sk_buff => skb: Skb, work) {
    let (origin, flags) = (&work.packet.origin, BPF_F_RECOMPUTE_CSUM.into());
    let (offset, length) = (origin.ip_offset(), size_of::<HeaderStart>() as u32);
    skb.header::<HeaderStart>(offset).map(|mut header| {
        work.marks.apply(&mut header, origin.is_ipv6());
        // SAFETY: the context is the kernel's, and the header is this long.
        unsafe { bpf_skb_store_bytes(skb.0, offset as u32, header.as_ptr().cast(), length, flags) };
        Verdict::Pass
    })
});

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn limiter_tc_sample(skb: *mut __sk_buff) -> u32 {
    // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
    unsafe {
        let copy = |buffer, count| bpf_skb_load_bytes(skb as *const c_void, 0, buffer, count);
        samples::send((*skb).len, copy).is_some().into()
    }
}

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
        Kernel.settings().hook == Hook::TcEgress
    }
}

impl Carrier for Skb {
    const HAS_FAST_PATH: bool = false;

    #[inline(always)]
    fn triage(&self, _: &impl Host, work: &mut Work) -> Option<Verdict> {
        // SAFETY: the context is the kernel's, and the pointer comes from the reference.
        unsafe { limiter_tc_triage(self.0, work) }.verdict()
    }

    #[inline(always)]
    fn call<S: FrameStep>(&self, _: &impl Host, work: &mut Work) -> bool {
        // SAFETY: the context is the kernel's.
        unsafe { steps::call_in_tc(S::NAME, self.0, work) }
    }

    #[inline(always)]
    fn is_live(&self) -> bool {
        true
    }

    #[inline(always)]
    fn tcp_socket(&self, ends: Ends) -> Option<u32> {
        // SAFETY: the context is the kernel's.
        unsafe { sockets::tcp(self.0.cast(), ends) }
    }

    #[inline(always)]
    fn udp_socket(&self, ends: Ends) -> Option<u32> {
        // SAFETY: the context is the kernel's.
        unsafe { sockets::udp(self.0.cast(), ends) }
    }

    #[inline(always)]
    fn mark(&self, work: &mut Work) {
        // SAFETY: as in `triage`.
        unsafe { limiter_tc_mark(self.0, work) };
    }

    #[inline(always)]
    fn sample(&self) {
        // SAFETY: the context is the kernel's.
        unsafe { limiter_tc_sample(self.0) };
    }
}
