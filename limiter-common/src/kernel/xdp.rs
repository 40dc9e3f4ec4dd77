//! A frame as XDP sees it.

use crate::{
    opaque::opaque,
    parse::{Frame, Wire, connection::Ends, marking::HeaderStart},
    pipeline::{self, Carrier, Host, Verdict, Work, steps::FrameStep},
};
use aya_ebpf::{
    bindings::xdp_md,
    helpers::generated::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes, bpf_xdp_store_bytes},
    programs::XdpContext,
};

use super::{
    Kernel,
    bytes::{copy_header, copy_out},
    samples, sockets,
    steps::{self, Answer, frame_function},
};

frame_function!(limiter_triage(xdp_md => frame: XdpFrame, work) {
    pipeline::triage(&Kernel, &frame, work)
});

frame_function!(limiter_mark(xdp_md => frame: XdpFrame, work) {
    let (offset, is_ipv6) = (work.packet.origin.ip_offset(), work.packet.origin.is_ipv6());
    if let Some(header) = frame.pointer::<HeaderStart>(offset) {
        // SAFETY: the header lies inside the frame, to which nothing else refers.
        work.marks.apply(unsafe { &mut *header }, is_ipv6);
    } else if let Some(mut header) = frame.copy::<HeaderStart>(offset) {
        work.marks.apply(&mut header, is_ipv6);
        let (bytes, length) = (header.as_mut_ptr().cast(), header.len() as u32);
        // SAFETY: the context is the kernel's, and the header is this long.
        unsafe { bpf_xdp_store_bytes(frame.context, offset as u32, bytes, length) };
    }
    Some(Verdict::Pass)
});

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn limiter_sample(context: *mut xdp_md) -> u32 {
    // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
    unsafe {
        let copy = |buffer, count| bpf_xdp_load_bytes(context, 0, buffer, count);
        samples::send(XdpFrame::new(context).length(), copy).is_some().into()
    }
}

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
}

impl Carrier for XdpFrame {
    #[inline(always)]
    fn triage(&self, _: &impl Host, work: &mut Work) -> Option<Verdict> {
        // SAFETY: the context is the kernel's, and the pointer comes from the reference.
        unsafe { limiter_triage(self.context, work) }.verdict()
    }

    #[inline(always)]
    fn call<S: FrameStep>(&self, _: &impl Host, work: &mut Work) -> bool {
        // SAFETY: the context is the kernel's.
        unsafe { steps::call_in_xdp(S::NAME, self.context, work) }
    }

    #[inline(always)]
    fn is_live(&self) -> bool {
        true
    }

    #[inline(always)]
    fn tcp_socket(&self, ends: Ends) -> Option<u32> {
        // SAFETY: the context is the kernel's.
        unsafe { sockets::tcp(self.context.cast(), ends) }
    }

    #[inline(always)]
    fn udp_socket(&self, ends: Ends) -> Option<u32> {
        // SAFETY: the context is the kernel's.
        unsafe { sockets::udp(self.context.cast(), ends) }
    }

    #[inline(always)]
    fn mark(&self, work: &mut Work) {
        // SAFETY: as in `triage`.
        unsafe { limiter_mark(self.context, work) };
    }

    #[inline(always)]
    fn sample(&self) {
        // SAFETY: the context is the kernel's.
        unsafe { limiter_sample(self.context) };
    }
}
