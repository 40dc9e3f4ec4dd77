//! A delayed packet's way into its queue and back.
//!
//! It waits in a veth pair, which has an `fq` for each CPU. An IFB device would be simpler, but what
//! comes from one skips the next filter or firewall. So that serves only the way out of devices that need
//! a packet's route, which a veth takes away.

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_INGRESS, TC_ACT_SHOT, TC_ACT_UNSPEC, bpf_xfrm_state},
    helpers::generated::{
        bpf_get_smp_processor_id, bpf_redirect, bpf_skb_change_head, bpf_skb_get_xfrm_state,
        bpf_skb_set_tstamp, bpf_skb_store_bytes,
    },
    macros::classifier,
    programs::TcContext,
};
use limiter_common::{kernel::maps, layout::plan::Hook};
use network_types::eth::EthHdr;

// Notes that the programs leave each other in a packet's `tc_index`. The first two are for a selector.
const QUEUE_INCOMING: u32 = 0xf1e1;
const QUEUE_OUTGOING: u32 = 0xf1e2;
/// A packet meets the dispatcher again when it leaves the queue.
const WAS_QUEUED: u32 = 0xf1e3;
const WAITS_TO_LEAVE: u32 = 0xf1e4;
const HAS_WAITED_TO_LEAVE: u32 = 0xf1e5;
const HAS_LEFT_IFB: u32 = 0xf1e6;

/// Words of a packet's `cb`. Those before the priority are `fq`'s own while it waits.
const DEPARTURE: [usize; 2] = [0, 1];
const PRIORITY: usize = 4;

const BPF_SKB_TSTAMP_DELIVERY_MONO: u32 = 1;

// What a filter that is not direct-action returns.
const MATCH: i32 = -1;
const NO_MATCH: i32 = 0;

/// Gives the tc action for a packet that is to leave at `departure`.
///
/// # Safety
/// The context is the one that the kernel gave this run of the program.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn limiter_enqueue(context: *mut __sk_buff, departure: u64) -> i32 {
    let packet = Queued(context);
    let is_outgoing = maps::settings().hook == Hook::TcEgress;
    let Some(control) = maps::control() else { return TC_ACT_UNSPEC };
    let veth =
        if is_outgoing { &control.outgoing_queue } else { &control.incoming_queue }.get() as u32;
    let is_for_ifb = is_outgoing && veth == 0;
    if !is_for_ifb && packet.has_ipsec_state() {
        return TC_ACT_UNSPEC;
    }
    packet.stamp(departure);
    if veth == 0 {
        packet.leave_note(if is_outgoing { QUEUE_OUTGOING } else { QUEUE_INCOMING });
        return TC_ACT_UNSPEC;
    }
    // SAFETY: the context is valid while the program runs.
    packet.keep::<PRIORITY>(unsafe { (*context).priority });
    packet.leave_note(if is_outgoing { WAITS_TO_LEAVE } else { WAS_QUEUED });
    packet.frame_for_veth();
    // SAFETY: the helper takes two numbers.
    unsafe { bpf_redirect(veth, 0) as i32 }
}

#[classifier]
pub fn limiter_select(context: TcContext) -> i32 {
    let packet = Queued(context.skb.skb);
    if packet.swap_note(QUEUE_INCOMING, WAS_QUEUED) {
        packet.frame_for_veth();
        return MATCH;
    }
    // IFB has the next action skipped, or else the next ingress hook. Let it be this filter's own.
    let is_wanted =
        packet.swap_note(QUEUE_OUTGOING, WAS_QUEUED) || packet.swap_note(HAS_LEFT_IFB, 0);
    if is_wanted { MATCH } else { NO_MATCH }
}

/// At the near end of the veth pair, ahead of its queues.
#[classifier]
pub fn limiter_admit(context: TcContext) -> i32 {
    let packet = Queued(context.skb.skb);
    // From an egress hook, so that the firewall's own does not see the packet again.
    if packet.swap_note(HAS_WAITED_TO_LEAVE, WAS_QUEUED) {
        // SAFETY: the helper takes two numbers.
        return unsafe { bpf_redirect(maps::settings().device, 0) as i32 };
    }
    if matches!(packet.note(), WAS_QUEUED | WAITS_TO_LEAVE) {
        // SAFETY: the helper takes no arguments.
        let cpu = unsafe { bpf_get_smp_processor_id() };
        // A queue that only one CPU runs cannot reorder a flow, and shares no lock.
        packet.schedule(packet.departure(), cpu + 1);
    }
    // Not `TC_ACT_OK`, on which the kernel overwrites the note.
    TC_ACT_UNSPEC
}

/// At the far end. What the pair's own ends send goes no further.
#[classifier]
pub fn limiter_return(context: TcContext) -> i32 {
    let packet = Queued(context.skb.skb);
    packet.schedule(0, 0);
    if packet.note() == WAS_QUEUED {
        // SAFETY: the helper takes two numbers.
        return unsafe { bpf_redirect(maps::settings().device, BPF_F_INGRESS.into()) as i32 };
    }
    if !packet.swap_note(WAITS_TO_LEAVE, HAS_WAITED_TO_LEAVE) {
        return TC_ACT_SHOT;
    }
    let veth = maps::control().map_or(0, |control| control.outgoing_queue.get() as u32);
    // SAFETY: the context is valid while the program runs, and the helper takes two numbers.
    unsafe {
        (&raw mut (*packet.0).priority).write_volatile(packet.kept::<PRIORITY>());
        bpf_redirect(veth, 0) as i32
    }
}

/// Gives true once, for a packet that has left its queue.
#[inline(always)]
pub fn is_back(context: &TcContext, is_egress: bool) -> bool {
    let is_from_ifb =
        is_egress && maps::control().is_some_and(|control| control.outgoing_queue.get() == 0);
    Queued(context.skb.skb).swap_note(WAS_QUEUED, if is_from_ifb { HAS_LEFT_IFB } else { 0 })
}

/// The context that the kernel gave this run of the program.
struct Queued(*mut __sk_buff);

impl Queued {
    /// The kernel keeps a stamp across a redirection only on an IP packet, and not under PPPoE or two tags.
    #[inline(always)]
    fn stamp(&self, departure: u64) {
        // SAFETY: the context is valid while the program runs.
        if unsafe { bpf_skb_set_tstamp(self.0, departure, BPF_SKB_TSTAMP_DELIVERY_MONO) } != 0 {
            self.schedule(0, 0);
            self.keep::<{ DEPARTURE[0] }>(departure as u32);
            self.keep::<{ DEPARTURE[1] }>((departure >> 32) as u32);
        }
    }

    #[inline(always)]
    fn departure(&self) -> u64 {
        // SAFETY: the context is valid while the program runs.
        match unsafe { (&raw const (*self.0).tstamp).read_volatile() } {
            0 => {
                u64::from(self.kept::<{ DEPARTURE[1] }>()) << 32
                    | u64::from(self.kept::<{ DEPARTURE[0] }>())
            }
            stamp => stamp,
        }
    }

    /// `queue` is one more than the number of the transmit queue.
    #[inline(always)]
    fn schedule(&self, departure: u64, queue: u32) {
        // SAFETY: the context is valid while the program runs.
        unsafe {
            (&raw mut (*self.0).tstamp).write_volatile(departure);
            (&raw mut (*self.0).queue_mapping).write_volatile(queue);
        }
    }

    #[inline(always)]
    fn keep<const WORD: usize>(&self, value: u32) {
        // SAFETY: the context is valid while the program runs.
        unsafe { (&raw mut (*self.0).cb[WORD]).write_volatile(value) }
    }

    #[inline(always)]
    fn kept<const WORD: usize>(&self) -> u32 {
        // SAFETY: the context is valid while the program runs.
        unsafe { (&raw const (*self.0).cb[WORD]).read_volatile() }
    }

    #[inline(always)]
    fn note(&self) -> u32 {
        // SAFETY: the context is valid while the program runs.
        unsafe { (&raw const (*self.0).tc_index).read_volatile() }
    }

    #[inline(always)]
    fn leave_note(&self, note: u32) {
        // SAFETY: the context is valid while the program runs.
        unsafe { (&raw mut (*self.0).tc_index).write_volatile(note) }
    }

    /// Gives whether the packet had the note `from`.
    #[inline(always)]
    fn swap_note(&self, from: u32, to: u32) -> bool {
        (self.note() == from).then(|| self.leave_note(to)).is_some()
    }

    /// A veth would erase it, and the packet would then be refused, or leave unencrypted.
    #[inline(always)]
    fn has_ipsec_state(&self) -> bool {
        let mut state = core::mem::MaybeUninit::<bpf_xfrm_state>::zeroed();
        let size = size_of::<bpf_xfrm_state>() as u32;
        // SAFETY: the context is valid while the program runs, and the buffer is this long.
        maps::settings().has_ipsec
            && unsafe { bpf_skb_get_xfrm_state(self.0, 0, state.as_mut_ptr(), size, 0) == 0 }
    }

    /// Gives a bare IP packet an Ethernet header, which the way back takes off again.
    #[inline(always)]
    fn frame_for_veth(&self) {
        if maps::settings().has_ethernet {
            return;
        }
        // SAFETY: the context is valid while the program runs, and the type has two bytes.
        unsafe {
            let ether_type = (*self.0).protocol as u16;
            let length = EthHdr::LEN as u32;
            bpf_skb_change_head(self.0, length, 0);
            bpf_skb_store_bytes(self.0, length - 2, (&raw const ether_type).cast(), 2, 0);
        }
    }
}
