//! The small programs that stay attached, and hand each packet to the policy in force.

use aya_ebpf::{
    bindings::{TC_ACT_UNSPEC, xdp_action::XDP_PASS},
    macros::{classifier, xdp},
    programs::{TcContext, XdpContext},
};
use limiter_common::{
    kernel::maps::{self, XDP_PROGRAMS},
    layout::control::{GENERATIONS, STEADY_PLACE, Switch, tc_place, xdp_place},
};

use crate::{policy::limiter_switch, queue, xdp::jump};

/// A jump fails if the policy was replaced and unloaded just after the switch was read.
const TRIES: usize = 2;

/// The root program, which is the one on the interface.
#[xdp(frags)]
pub fn limiter(context: XdpContext) -> u32 {
    const { assert!(GENERATIONS == 4) };
    jump::<STEADY_PLACE>(context.ctx, &XDP_PROGRAMS);
    for _ in 0..TRIES {
        match xdp_place(generation()) {
            0 => jump::<0>(context.ctx, &XDP_PROGRAMS),
            1 => jump::<1>(context.ctx, &XDP_PROGRAMS),
            2 => jump::<2>(context.ctx, &XDP_PROGRAMS),
            _ => jump::<3>(context.ctx, &XDP_PROGRAMS),
        }
    }
    XDP_PASS
}

/// In tc mode this stands for the root program: its link is the attachment. A dispatcher does the
/// work, as that may have to move to stay first.
#[classifier]
pub fn limiter_anchor(_: TcContext) -> i32 {
    TC_ACT_UNSPEC
}

#[classifier]
pub fn limiter_ingress(context: TcContext) -> i32 {
    to_tc_program(&context, false)
}

#[classifier]
pub fn limiter_egress(context: TcContext) -> i32 {
    to_tc_program(&context, true)
}

#[inline(always)]
fn to_tc_program(context: &TcContext, is_egress: bool) -> i32 {
    let acting = maps::control().map(|control| control.dispatchers[usize::from(is_egress)].get());
    if acting != Some(maps::settings().dispatcher.into()) || queue::is_back(context, is_egress) {
        return TC_ACT_UNSPEC;
    }
    for _ in 0..TRIES {
        // SAFETY: the context is this program's own.
        unsafe { maps::TC_PROGRAMS.tail_call(context, tc_place(generation(), is_egress)) };
    }
    TC_ACT_UNSPEC
}

#[inline(always)]
fn generation() -> u32 {
    Switch(limiter_switch()).generation()
}
