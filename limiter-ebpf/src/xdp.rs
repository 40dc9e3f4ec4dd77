//! The XDP program of one policy.

use aya_ebpf::{macros::xdp, programs::XdpContext};
use limiter_common::{
    kernel::{Kernel, PerCpuWork, xdp::XdpFrame},
    pipeline::{self, Verdict},
};

#[xdp(frags)]
#[inline(always)]
pub fn limiter_policy(context: XdpContext) -> u32 {
    // SAFETY: the context is the kernel's, and this is the program's one entry.
    let (frame, mut work) = unsafe { (XdpFrame::new(context.ctx), PerCpuWork::take()) };
    pipeline::decide(&Kernel, &frame, &mut work).unwrap_or(Verdict::Pass) as u32
}
