//! The usual XDP limiter: an LRU hash of token counts.
//!
//! It is as cheap as that design gets: IPv4 only, constants compiled in, updated in place with no
//! lock and no division, and one per-CPU counter for each verdict.

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS},
    helpers::generated::bpf_ktime_get_ns,
    macros::{map, xdp},
    maps::{LruHashMap, PerCpuArray},
    programs::XdpContext,
};
use network_types::{
    eth::{EthHdr, EtherType},
    ip::Ipv4Hdr,
};

#[repr(C)]
struct Bucket {
    tokens: u64,
    updated: u64,
}

#[map]
static TOKENS: LruHashMap<u32, Bucket> = LruHashMap::with_max_entries(1 << 20, 0);

#[map]
static VERDICTS: PerCpuArray<u64> = PerCpuArray::with_max_entries(XDP_PASS + 1, 0);

/// 1000 pps, with a capacity of 100.
#[xdp(frags)]
pub fn textbook(context: XdpContext) -> u32 {
    counted(source(&context).map_or(XDP_PASS, |source| limit(source, 1_000_000, 100)))
}

/// One packet a second, with a capacity of two.
#[xdp(frags)]
pub fn slow_textbook(context: XdpContext) -> u32 {
    counted(source(&context).map_or(XDP_PASS, |source| limit(source, 1_000_000_000, 2)))
}

#[inline(always)]
fn counted(verdict: u32) -> u32 {
    if let Some(count) = VERDICTS.get_ptr_mut(verdict) {
        // SAFETY: the value is this CPU's own.
        unsafe { *count += 1 };
    }
    verdict
}

#[inline(always)]
fn source(context: &XdpContext) -> Option<u32> {
    let start = context.data();
    if start + EthHdr::LEN + Ipv4Hdr::LEN > context.data_end() {
        return None;
    }
    // SAFETY: both headers are inside the frame.
    let (ethernet, ip) =
        unsafe { (&*(start as *const EthHdr), &*((start + EthHdr::LEN) as *const Ipv4Hdr)) };
    (ethernet.ether_type == EtherType::Ipv4 as u16).then(|| u32::from_ne_bytes(ip.src_addr))
}

/// Tokens are counted in the nanoseconds that they take to accrue.
#[inline(always)]
fn limit(source: u32, token: u64, tokens: u64) -> u32 {
    let capacity = tokens * token;
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    let Some(bucket) = TOKENS.get_ptr_mut(source) else {
        let _ = TOKENS.insert(source, Bucket { tokens: capacity - token, updated: now }, 0);
        return XDP_PASS;
    };
    // SAFETY: the kernel keeps the value alive while the program runs.
    let bucket = unsafe { &mut *bucket };
    bucket.tokens = (bucket.tokens + now.saturating_sub(bucket.updated)).min(capacity);
    bucket.updated = now;
    if bucket.tokens < token {
        return XDP_DROP;
    }
    bucket.tokens -= token;
    XDP_PASS
}
