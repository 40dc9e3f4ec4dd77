//! The XDP program of one policy.

use aya_ebpf::{
    bindings::xdp_md,
    helpers::generated::{bpf_xdp_get_buff_len, bpf_xdp_load_bytes},
    macros::xdp,
    programs::XdpContext,
};
use limiter_common::{
    classify::{rules as classify, rules::RuleSet},
    opaque::opaque,
    parse::{
        marking::{self, HeaderStart, Marks},
        source::{Frame, Wire},
    },
    pipeline::{
        host::Host,
        simple::Request,
        stages::{Verdict, decide},
    },
};

use crate::{
    entry::{bounded, triage_into, verdict_from},
    kernel::Kernel,
    samples,
};

#[xdp(frags)]
pub fn limiter_policy(context: XdpContext) -> u32 {
    decide(&Kernel, &XdpFrame::new(context.ctx)).unwrap_or(Verdict::Pass) as u32
}

/// Kept apart, or the compiler merges the two parsers and the short one stops being short.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn limiter_triage(context: *mut xdp_md, request: *mut Request) -> u32 {
    // SAFETY: the caller passes a pointer that came from a reference.
    unsafe { triage_into(&XdpFrame::new(context), request) }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_rules_by_flow(context: *mut xdp_md, offset: u32, is_ipv6: u32) -> RuleSet {
    let frame = XdpFrame::with_length(context, 0);
    classify::by_flow(&Kernel, &frame, bounded(offset), is_ipv6 != 0).unwrap_or(RuleSet::MAX)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_is_ecn_capable(context: *mut xdp_md, offset: u32, is_ipv6: u32) -> u32 {
    let frame = XdpFrame::with_length(context, 0);
    marking::is_ecn_capable(&frame, bounded(offset), is_ipv6 != 0).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_mark(context: *mut xdp_md, offset: u32, is_ipv6: u32, marks: u32) -> u32 {
    let header = XdpFrame::with_length(context, 0).pointer::<HeaderStart>(bounded(offset));
    // SAFETY: the header lies inside the frame, which nothing else refers to.
    header
        .map(|header| Marks(marks as u16).apply(unsafe { &mut *header }, is_ipv6 != 0))
        .is_some()
        .into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_sample(context: *mut xdp_md) -> u32 {
    // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
    let copy = |buffer, count| unsafe { bpf_xdp_load_bytes(context, 0, buffer, count) };
    samples::send(XdpFrame::new(context).length, copy).is_some().into()
}

struct XdpFrame {
    context: *mut xdp_md,
    start: usize,
    end: usize,
    length: u32,
}

impl XdpFrame {
    #[inline(always)]
    fn new(context: *mut xdp_md) -> Self {
        // SAFETY: the context is the one that the kernel passed in.
        Self::with_length(context, unsafe { bpf_xdp_get_buff_len(context) } as u32)
    }

    #[inline(always)]
    fn with_length(context: *mut xdp_md, length: u32) -> Self {
        let data = XdpContext::new(context);
        Self { context, start: data.data(), end: data.data_end(), length }
    }

    #[inline(always)]
    fn pointer<T>(&self, offset: usize) -> Option<*mut T> {
        // Or the comparison is rewritten into a form that the verifier cannot tie to this pointer.
        let header = opaque((self.start + offset) as u64) as usize;
        (header + size_of::<T>() <= self.end).then_some(header as *mut T)
    }
}

impl Frame for XdpFrame {
    #[inline(always)]
    fn header<T: Wire>(&self, offset: usize) -> Option<&T> {
        let header = self.pointer::<T>(offset)?;
        // SAFETY: the header lies inside the frame, and `Wire` makes any bytes a valid `T`.
        unsafe {
            core::hint::assert_unchecked(!header.is_null());
            Some(&*header)
        }
    }

    #[inline(always)]
    fn is_ecn_capable(&self, offset: usize, is_ipv6: bool) -> bool {
        limiter_is_ecn_capable(self.context, offset as u32, is_ipv6.into()) != 0
    }

    #[inline(always)]
    fn mark(&self, offset: usize, is_ipv6: bool, marks: Marks) {
        limiter_mark(self.context, offset as u32, is_ipv6.into(), marks.0.into());
    }

    #[inline(always)]
    fn sample(&self) {
        limiter_sample(self.context);
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        self.length
    }

    #[inline(always)]
    fn rules_by_flow(&self, _: &impl Host, offset: usize, is_ipv6: bool) -> RuleSet {
        limiter_rules_by_flow(self.context, offset as u32, is_ipv6.into())
    }

    #[inline(always)]
    fn triage(&self, _: &impl Host, request: &mut Request) -> Option<Verdict> {
        // SAFETY: the pointer comes from a reference.
        verdict_from(unsafe { limiter_triage(self.context, request) })
    }
}
