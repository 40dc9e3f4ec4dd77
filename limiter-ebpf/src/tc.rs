//! The tc programs of one policy. They limit outgoing traffic, record its connections, and stamp
//! delayed packets with their departure.

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::classifier,
    programs::TcContext,
};
use limiter_common::{
    kernel::{diagnostics, maps, tc::Skb},
    pipeline::{
        Verdict,
        general::{self, Outcome},
    },
};

use crate::{policy, queue};

#[classifier]
pub fn limiter_tc(context: TcContext) -> i32 {
    diagnostics::expire();
    // SAFETY: the context is the kernel's, and this is the program's one entry.
    let (skb, memory) = unsafe { (Skb::new(context.skb.skb), policy::memory()) };
    let decide = || general::decide(policy::host(maps::control()?)?, &skb, memory?);
    match decide() {
        Some(Outcome { verdict: Verdict::Drop, .. }) => TC_ACT_SHOT,
        Some(Outcome { departure: 0, .. }) | None => TC_ACT_UNSPEC,
        // SAFETY: the context is the kernel's.
        Some(outcome) => unsafe { queue::limiter_enqueue(context.skb.skb, outcome.departure) },
    }
}

/// Stands in for the one above, which takes much longer to verify.
#[classifier]
pub fn limiter_track(context: TcContext) -> i32 {
    // SAFETY: the context is the kernel's, and this is the program's one entry.
    let (skb, memory) = unsafe { (Skb::new(context.skb.skb), policy::memory()) };
    if let (Some(host), Some(memory)) = (maps::control().and_then(policy::host), memory) {
        general::only_track(host, &skb, memory);
    }
    TC_ACT_UNSPEC
}
