//! A delayed packet's way into its queue and back.
//!
//! An outgoing packet waits in an IFB device, to which a selector's `mirred` action sends it. An
//! incoming one waits in a veth pair, as the kernel lets what comes from an IFB device skip the
//! firewall's ingress hook.

use aya_ebpf::{
    bindings::{__sk_buff, BPF_F_INGRESS, TC_ACT_SHOT, TC_ACT_UNSPEC, bpf_xfrm_state},
    helpers::generated::{
        bpf_redirect, bpf_skb_change_head, bpf_skb_get_xfrm_state, bpf_skb_set_tstamp,
        bpf_skb_store_bytes,
    },
    macros::classifier,
    programs::TcContext,
};
use limiter_common::{kernel::maps, layout::plan::Hook};
use network_types::eth::EthHdr;

// Notes that the programs leave each other in a packet's `tc_index`.
const QUEUE_INCOMING: u32 = 0xf1e1;
const QUEUE_OUTGOING: u32 = 0xf1e2;
/// A packet meets the dispatcher again when it leaves the queue.
const WAS_QUEUED: u32 = 0xf1e3;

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
    let (packet, is_outgoing) = (Queued(context), maps::settings().hook == Hook::TcEgress);
    if (!is_outgoing && packet.came_through_ipsec()) || !packet.stamp(departure) {
        return TC_ACT_UNSPEC;
    }
    let queue = maps::control().map_or(0, |control| control.incoming_queue.get() as u32);
    if is_outgoing || queue == 0 {
        packet.leave_note(if is_outgoing { QUEUE_OUTGOING } else { QUEUE_INCOMING });
        return TC_ACT_UNSPEC;
    }
    packet.leave_note(WAS_QUEUED);
    packet.frame_for_veth();
    // SAFETY: the helper takes two numbers.
    unsafe { bpf_redirect(queue, 0) as i32 }
}

#[classifier]
pub fn limiter_select(context: TcContext) -> i32 {
    let packet = Queued(context.skb.skb);
    if packet.swap_note(QUEUE_INCOMING, WAS_QUEUED) {
        packet.frame_for_veth();
        return MATCH;
    }
    if packet.swap_note(QUEUE_OUTGOING, WAS_QUEUED) { MATCH } else { NO_MATCH }
}

/// At the far end of the veth pair. What the pair's own ends send goes no further.
#[classifier]
pub fn limiter_return(context: TcContext) -> i32 {
    if !Queued(context.skb.skb).swap_note(WAS_QUEUED, WAS_QUEUED) {
        return TC_ACT_SHOT;
    }
    // SAFETY: the helper takes two numbers.
    unsafe { bpf_redirect(maps::settings().device, BPF_F_INGRESS.into()) as i32 }
}

/// Gives true once, for a packet that has left its queue.
#[inline(always)]
pub fn is_back(context: &TcContext) -> bool {
    Queued(context.skb.skb).swap_note(WAS_QUEUED, 0)
}

/// The context that the kernel gave this run of the program.
struct Queued(*mut __sk_buff);

impl Queued {
    /// The kernel can stamp only IP packets.
    #[inline(always)]
    fn stamp(&self, departure: u64) -> bool {
        // SAFETY: the context is valid while the program runs.
        unsafe { bpf_skb_set_tstamp(self.0, departure, BPF_SKB_TSTAMP_DELIVERY_MONO) == 0 }
    }

    #[inline(always)]
    fn leave_note(&self, note: u32) {
        // SAFETY: the context is valid while the program runs.
        unsafe { (&raw mut (*self.0).tc_index).write_volatile(note) }
    }

    /// Gives whether the packet had the note `from`.
    #[inline(always)]
    fn swap_note(&self, from: u32, to: u32) -> bool {
        // SAFETY: the context is valid while the program runs.
        let note = unsafe { (&raw const (*self.0).tc_index).read_volatile() };
        (note == from).then(|| self.leave_note(to)).is_some()
    }

    /// A veth would erase that fact, and the IPsec policy would then refuse the packet.
    #[inline(always)]
    fn came_through_ipsec(&self) -> bool {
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
            let (ether_type, length) = ((*self.0).protocol as u16, EthHdr::LEN as u32);
            bpf_skb_change_head(self.0, length, 0);
            bpf_skb_store_bytes(self.0, length - 2, (&raw const ether_type).cast(), 2, 0);
        }
    }
}
