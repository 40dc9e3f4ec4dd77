//! The XDP programs of one policy.

use aya_ebpf::{bindings::xdp_md, macros::xdp, maps::ProgramArray, programs::XdpContext};
use limiter_common::{
    kernel::{diagnostics, maps, xdp::XdpFrame},
    layout::control::{GENERAL_ROUTE, SECOND_HALF, Switch, xdp_place},
    pipeline::{
        Verdict, general,
        hot::{self, first_half::Next},
    },
};

use crate::policy;

#[xdp(frags)]
#[inline(always)]
pub fn limiter_policy(context: XdpContext) -> u32 {
    diagnostics::expire();
    // SAFETY: the context is the kernel's, and this is the program's one entry.
    let (frame, memory) = unsafe { (XdpFrame::new(context.ctx), policy::memory()) };
    let decide = || general::decide(policy::host(maps::control()?)?, &frame, memory?);
    decide().map_or(Verdict::Pass, |outcome| outcome.verdict) as u32
}

#[xdp(frags)]
#[inline(always)]
pub fn limiter_hot(context: XdpContext) -> u32 {
    match first_half(&context) {
        Some(Next::Counted(verdict)) => return verdict as u32,
        Some(Next::SecondHalf) => jump::<SECOND_HALF>(context.ctx, &maps::ROUTES),
        None => jump::<GENERAL_ROUTE>(context.ctx, &maps::ROUTES),
    }
    start_again(&context)
}

#[xdp(frags)]
#[inline(always)]
pub fn limiter_police(context: XdpContext) -> u32 {
    if let Some(verdict) = second_half(&context) {
        return verdict as u32;
    }
    jump::<GENERAL_ROUTE>(context.ctx, &maps::ROUTES);
    start_again(&context)
}

#[inline(always)]
fn first_half(context: &XdpContext) -> Option<Next> {
    // SAFETY: the context is the kernel's.
    let frame = unsafe { XdpFrame::new(context.ctx) };
    // SAFETY: it is asked for once, and the next program begins when this one has ended.
    let memory = || unsafe { policy::memory() };
    let control = maps::control()?;
    hot::first_half::decide(policy::host(control)?, control, &frame, memory)
}

#[inline(always)]
fn second_half(context: &XdpContext) -> Option<Verdict> {
    // SAFETY: as above.
    let (frame, memory) = unsafe { (XdpFrame::new(context.ctx), policy::memory()?) };
    let control = maps::control()?;
    hot::second_half::decide(policy::host(control)?, control, &frame, memory)
}

/// For a packet that has outlived its policy, whose other programs are gone.
#[inline(always)]
fn start_again(context: &XdpContext) -> u32 {
    let place = xdp_place(Switch(policy::limiter_switch()).generation());
    // SAFETY: the context is this program's own.
    unsafe { maps::XDP_PROGRAMS.tail_call(context, place) };
    Verdict::Pass as u32
}

/// A tail call to a constant place, which the kernel turns into a direct jump. Written in Rust,
/// several would be merged into one indirect call.
#[inline(always)]
pub fn jump<const PLACE: u32>(context: *mut xdp_md, programs: &ProgramArray) {
    const TAIL_CALL: u32 = 12;
    // SAFETY: the helper gets this program's context, an array of programs and an index.
    unsafe {
        core::arch::asm!(
            "r3 = {place}",
            "call {helper}",
            place = const PLACE,
            helper = const TAIL_CALL,
            inout("r1") context => _,
            inout("r2") &raw const *programs => _,
            out("r0") _, out("r3") _, out("r4") _, out("r5") _,
        );
    }
}
