//! Feeds a program random sources, and the programs that only drop or pass.

use aya_ebpf::{
    bindings::xdp_action::{XDP_ABORTED, XDP_DROP, XDP_PASS},
    helpers::generated::bpf_get_prandom_u32,
    macros::{map, xdp},
    maps::{Array, ProgramArray},
    programs::XdpContext,
};

/// Where an untagged frame has its IPv4 source, or the second half of its IPv6 source's /64.
const SOURCE_OFFSET: usize = 26;

const FIRST_ADDRESS: u32 = 0x0a00_0000;

#[map]
static SUBJECT: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// How many sources are sending.
#[map]
static SENDING: Array<u32> = Array::with_max_entries(1, 0);

/// The sources that send half of the packets in a mix.
const FLOODERS: u32 = 8;

#[xdp(frags)]
pub fn drive(context: XdpContext) -> u32 {
    send(&context, SOURCE_OFFSET, |random, sending| FIRST_ADDRESS + below(sending, random))
}

#[xdp(frags)]
pub fn drive_tagged(context: XdpContext) -> u32 {
    send(&context, SOURCE_OFFSET + 4, |random, sending| FIRST_ADDRESS + below(sending, random))
}

/// From all over the address space.
#[xdp(frags)]
pub fn drive_scattered(context: XdpContext) -> u32 {
    send(&context, SOURCE_OFFSET, |random, sending| {
        (below(sending, random) + 1).wrapping_mul(0x9e37_79b1)
    })
}

#[xdp(frags)]
pub fn drive_mix(context: XdpContext) -> u32 {
    send(&context, SOURCE_OFFSET, |random, sending| {
        FIRST_ADDRESS + below(if random & 1 == 0 { FLOODERS } else { sending }, random)
    })
}

#[inline(always)]
fn below(bound: u32, random: u32) -> u32 {
    ((u64::from(random) * u64::from(bound)) >> 32) as u32
}

#[inline(always)]
fn send(context: &XdpContext, offset: usize, source: impl Fn(u32, u32) -> u32) -> u32 {
    let Some(&sending) = SENDING.get(0) else { return XDP_ABORTED };
    // SAFETY: the helper takes no arguments.
    let random = unsafe { bpf_get_prandom_u32() };
    if context.data() + offset + 4 > context.data_end() {
        return XDP_ABORTED;
    }
    let address = source(random, sending).to_be();
    // SAFETY: the four bytes are inside the frame, and the tail call gets this program's context.
    unsafe {
        ((context.data() + offset) as *mut u32).write_unaligned(address);
        SUBJECT.tail_call(context, 0);
    }
    XDP_ABORTED
}

#[xdp(frags)]
pub fn only_drop(_: XdpContext) -> u32 {
    XDP_DROP
}

#[xdp(frags)]
pub fn only_pass(_: XdpContext) -> u32 {
    XDP_PASS
}
