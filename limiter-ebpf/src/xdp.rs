//! The XDP programs of one policy.

use aya_ebpf::{macros::xdp, programs::XdpContext};
use limiter_common::{
    kernel::xdp::XdpFrame,
    pipeline::{Verdict, general},
};

use crate::policy;

#[xdp(frags)]
#[inline(always)]
pub fn limiter_policy(context: XdpContext) -> u32 {
    // SAFETY: the context is the kernel's, and this is the program's one entry.
    let (frame, memory) = unsafe { (XdpFrame::new(context.ctx), policy::memory()) };
    let decide = || general::decide(policy::host()?, &frame, memory?);
    decide().map_or(Verdict::Pass, |outcome| outcome.verdict) as u32
}
