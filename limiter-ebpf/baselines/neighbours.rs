//! Other people's programs, for the tests of limiter beside them.

use aya_ebpf::{
    bindings::{TC_ACT_OK, xdp_action::XDP_PASS},
    macros::{classifier, map, xdp},
    maps::PerCpuArray,
    programs::{TcContext, XdpContext},
};

#[map]
static SEEN: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Accepts as Cilium's programs do, which hides the packet from all that would run later.
#[classifier]
pub fn accept_all(_: TcContext) -> i32 {
    count();
    TC_ACT_OK
}

#[xdp(frags)]
pub fn pass_all(_: XdpContext) -> u32 {
    count();
    XDP_PASS
}

#[inline(always)]
fn count() {
    if let Some(seen) = SEEN.get_ptr_mut(0) {
        // SAFETY: only this CPU uses the entry.
        unsafe { *seen += 1 };
    }
}
