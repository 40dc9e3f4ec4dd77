//! The tc programs, which limit outgoing traffic and stamp delayed packets with their departure.
//!
//! Each direction has two filters. A dispatcher runs the program of the policy in force. A
//! selector then matches what that program wants queued, for `mirred` to send to the queue.

use core::ffi::c_void;

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_RECOMPUTE_CSUM, TC_ACT_SHOT, TC_ACT_UNSPEC},
    helpers::generated::{bpf_skb_load_bytes, bpf_skb_set_tstamp, bpf_skb_store_bytes},
    macros::classifier,
    programs::TcContext,
};
use limiter_common::{
    classify::{rules as classify, rules::RuleSet},
    layout::{key::Family, plan::hook},
    parse::{
        flow::Flow,
        marking::{HeaderStart, Marks},
        source as frame,
        source::{Frame, Kind, Wire},
    },
    pipeline::{
        host::Host,
        simple::Request,
        stages::{Verdict, decide},
    },
};

use crate::{
    dispatch::to_tc_program,
    entry::{bounded, triage_into, verdict_from},
    kernel::Kernel,
    maps, samples,
};

// Notes that the programs leave each other in a packet's `tc_index`.
const QUEUE_INCOMING: u32 = 0xf1e1;
const QUEUE_OUTGOING: u32 = 0xf1e2;
/// An outgoing packet meets the filters again when it leaves the queue.
const WAS_QUEUED: u32 = 0xf1e3;

const BPF_SKB_TSTAMP_DELIVERY_MONO: u32 = 1;

// What a filter that is not direct-action returns.
const MATCH: i32 = -1;
const NO_MATCH: i32 = 0;

#[classifier]
pub fn limiter_ingress(context: TcContext) -> i32 {
    to_tc_program(&context, false)
}

#[classifier]
pub fn limiter_egress(context: TcContext) -> i32 {
    if Skb(context.skb.skb).swap_note(WAS_QUEUED, 0) {
        TC_ACT_UNSPEC
    } else {
        to_tc_program(&context, true)
    }
}

#[classifier]
pub fn limiter_select(context: TcContext) -> i32 {
    let skb = Skb(context.skb.skb);
    if skb.swap_note(QUEUE_INCOMING, 0) || skb.swap_note(QUEUE_OUTGOING, WAS_QUEUED) {
        MATCH
    } else {
        NO_MATCH
    }
}

#[classifier]
pub fn limiter_tc(context: TcContext) -> i32 {
    let (skb, Some(scratch)) = (context.skb.skb, Kernel.scratch()) else { return TC_ACT_UNSPEC };
    scratch.departure.set(0);
    scratch.segments.set(1);
    scratch.repeated_headers.set(0);
    // SAFETY: the context is valid while the program runs.
    if unsafe { (*skb).gso_size } != 0 {
        limiter_tc_count_segments(skb);
    }
    if decide(&Kernel, &Skb(skb)) == Some(Verdict::Drop) {
        return TC_ACT_SHOT;
    }
    let departure = Kernel.scratch().map_or(0, |scratch| scratch.departure.get());
    if departure != 0 {
        let note = if Skb(skb).is_outgoing() { QUEUE_OUTGOING } else { QUEUE_INCOMING };
        // SAFETY: as above.
        unsafe {
            bpf_skb_set_tstamp(skb, departure, BPF_SKB_TSTAMP_DELIVERY_MONO);
            (&raw mut (*skb).tc_index).write_volatile(note);
        }
    }
    TC_ACT_UNSPEC
}

/// Works out what a merged packet is on the wire, where each segment has headers of its own.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_tc_count_segments(skb: *mut __sk_buff) -> u32 {
    let count = || {
        let frame = Skb(skb);
        let packet = frame::parse(&frame, Kernel.settings().has_ethernet != 0);
        (packet.kind == Kind::Ip).then_some(())?;
        let start = bounded(frame.length().wrapping_sub(packet.size));
        let payload =
            Flow::of(&frame, start, packet.family == Family::Ipv6)?.payload_offset(&frame)?;
        // SAFETY: the context is valid while the program runs.
        let (length, segment) = unsafe { ((*skb).len, (*skb).gso_size) };
        let further = u64::from(length.checked_sub(payload as u32 + 1)?.checked_div(segment)?);
        let scratch = Kernel.scratch()?;
        scratch.segments.set(further + 1);
        scratch.repeated_headers.set(further * (payload - start) as u64);
        Some(())
    };
    count().is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn limiter_tc_triage(skb: *mut __sk_buff, request: *mut Request) -> u32 {
    // SAFETY: the caller passes a pointer that came from a reference.
    unsafe { triage_into(&Skb(skb), request) }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_tc_rules_by_flow(skb: *mut __sk_buff, offset: u32, is_ipv6: u32) -> RuleSet {
    classify::by_flow(&Kernel, &Skb(skb), bounded(offset), is_ipv6 != 0).unwrap_or(RuleSet::MAX)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_tc_mark(skb: *mut __sk_buff, offset: u32, is_ipv6: u32, marks: u32) -> u32 {
    let Some(header) = Skb(skb).read::<HeaderStart>(offset as usize) else { return 0 };
    // SAFETY: the header is in this CPU's own cell, and the context is the kernel's.
    unsafe {
        Marks(marks as u16).apply(&mut *header, is_ipv6 != 0);
        let length = size_of::<HeaderStart>() as u32;
        bpf_skb_store_bytes(skb, offset, header.cast(), length, BPF_F_RECOMPUTE_CSUM.into()) as u32
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn limiter_tc_sample(skb: *mut __sk_buff) -> u32 {
    // SAFETY: the context is the kernel's, and the buffer holds `count` bytes.
    unsafe {
        let copy = |buffer, count| bpf_skb_load_bytes(skb as *const c_void, 0, buffer, count);
        samples::send((*skb).len, copy).is_some().into()
    }
}

struct Skb(*mut __sk_buff);

impl Skb {
    /// Copies a header out, as it may lie in any of the packet's pages.
    #[inline(always)]
    fn read<T>(&self, offset: usize) -> Option<*mut T> {
        // SAFETY: the cell is this CPU's own and as long as `T`, and the context is the kernel's.
        unsafe {
            let cell = (&raw mut (*maps::HEADERS.get_ptr_mut(0)?)[size_of::<T>()]).cast::<T>();
            let failure = bpf_skb_load_bytes(
                self.0 as *const c_void,
                offset as u32,
                cell.cast(),
                size_of::<T>() as u32,
            );
            (failure == 0).then_some(cell)
        }
    }

    /// Gives whether the packet had the note `from`.
    #[inline(always)]
    fn swap_note(&self, from: u32, to: u32) -> bool {
        // SAFETY: the context is valid while the program runs.
        unsafe {
            let note = &raw mut (*self.0).tc_index;
            (note.read_volatile() == from).then(|| note.write_volatile(to)).is_some()
        }
    }
}

impl Frame for Skb {
    #[inline(always)]
    fn header<T: Wire>(&self, offset: usize) -> Option<&T> {
        // SAFETY: `Wire` makes any bytes a valid `T`. The parser is done with one header before it
        // reads another of the same size.
        self.read(offset).map(|header| unsafe { &*header })
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        let repeated = Kernel.scratch().map_or(0, |scratch| scratch.repeated_headers.get());
        // SAFETY: the context is valid while the program runs.
        unsafe { (*self.0).len }.wrapping_add(repeated as u32)
    }

    #[inline(always)]
    fn is_outgoing(&self) -> bool {
        Kernel.settings().hook == hook::TC_EGRESS
    }

    #[inline(always)]
    fn triage(&self, _: &impl Host, request: &mut Request) -> Option<Verdict> {
        // SAFETY: the pointer comes from a reference.
        verdict_from(unsafe { limiter_tc_triage(self.0, request) })
    }

    #[inline(always)]
    fn rules_by_flow(&self, _: &impl Host, offset: usize, is_ipv6: bool) -> RuleSet {
        limiter_tc_rules_by_flow(self.0, offset as u32, is_ipv6.into())
    }

    #[inline(always)]
    fn mark(&self, offset: usize, is_ipv6: bool, marks: Marks) {
        limiter_tc_mark(self.0, offset as u32, is_ipv6.into(), marks.0.into());
    }

    #[inline(always)]
    fn sample(&self) {
        limiter_tc_sample(self.0);
    }
}
