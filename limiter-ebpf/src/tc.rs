//! The tc program of one policy. It limits outgoing traffic, and stamps delayed packets with their
//! departure.

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::classifier,
    programs::TcContext,
};
use limiter_common::{
    kernel::{Kernel, PerCpuWork, tc::Skb},
    pipeline::{self, Verdict, Workspace},
};

use crate::queue;

#[classifier]
pub fn limiter_tc(context: TcContext) -> i32 {
    // SAFETY: this is the program's one entry.
    let (skb, mut workspace) = unsafe { (Skb::new(context.skb.skb), PerCpuWork::take()) };
    let Some(work) = workspace.get() else { return TC_ACT_UNSPEC };
    work.departure = 0;
    if pipeline::decide(&Kernel, &skb, work) == Some(Verdict::Drop) {
        return TC_ACT_SHOT;
    }
    match work.departure {
        0 => TC_ACT_UNSPEC,
        // SAFETY: the context is the kernel's.
        departure => unsafe { queue::limiter_enqueue(context.skb.skb, departure) },
    }
}
