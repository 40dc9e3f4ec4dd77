//! Each CPU's cache of the sources that it has just refused.
//!
//! Such a source is refused again until the kernel's tick advances, without the precise clock or
//! the shared table. Its drops gather in the cache, so no cache line bounces between CPUs.

use super::{Host, Progress, Work};
use crate::{
    layout::{
        cpu::{CachedDrop, Cpu, DROP_CACHE_ENTRIES, Pending},
        key::KeyHash,
    },
    opaque::opaque,
    table::Table,
};

/// A source's first drops go straight to its slot. A crowd that is refused once or twice then
/// stays out of the cache, and an offender outranks it in the table from its first burst on.
const UNCACHED_DROPS: u64 = 8;

/// Pending drops go to their slot at this count, long before they could overflow their entry.
const MOST_PENDING: u64 = 1 << 20;

/// In place of the size from which packets are refused. No frame is this large.
const NO_SIZE: u32 = (1 << 24) - 1;

/// If the source is refused from the cache, counts the packet for it and gives the reason's column.
#[inline(always)]
pub(super) fn refuses(cpu: &Cpu, tick: u32, hash: KeyHash, size: u32) -> Option<u8> {
    if cpu.cached_at_tick.get() != u64::from(tick) {
        return None;
    }
    let entry = find(cpu, hash)?;
    let refusal = entry.refusal.get();
    if (refusal >> 32) as u32 != tick || size < refusal as u32 >> 8 {
        return None;
    }
    entry.add_pending(1, size);
    Some(refusal as u8)
}

/// Counts a refused packet for its source, and caches the refusal if that loses no tokens.
#[inline(always)]
pub(super) fn record(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (cpu, tick, origin) = (host.cpu()?, host.tick(), &work.packet.origin);
    let source = Table(host).handle(work.charges[0].ticket)?;
    let counted = source.dropped().packets.get();
    if counted < UNCACHED_DROPS {
        source.dropped().add(origin.segments.into(), origin.size.into());
        return Some(Progress::Continue);
    }
    // Packets that the cache refuses are never sampled, which keeps that check off their path.
    if work.may_cache && cpu.samples_left.get() == 0 {
        cpu.cached_at_tick.set(tick.into());
    }
    let entry = find(cpu, work.hash).unwrap_or_else(|| vacancy(cpu, work.hash, tick));
    let from_size = if work.may_cache { work.cache_from_size } else { NO_SIZE };
    entry.refusal.set(u64::from(tick) << 32 | u64::from(from_size << 8 | work.reason as u32));

    let (pending, slot) = (entry.pending(), source.ticket.index());
    let is_own = pending.hash == work.hash;
    // Eviction ranks a source by the count in its slot, so that is kept within a factor of two.
    if !is_own || pending.slot != slot || pending.packets >= counted.min(MOST_PENDING) {
        entry.drops.set(0);
        entry.slot.set(slot.into());
        entry.hash.set(work.hash.0);
        // A source has another slot once the table has been resized.
        let pending = Pending { slot: if is_own { slot } else { pending.slot }, ..pending };
        if pending.packets != 0
            && let Some(tally) = Table(host).tally_for(&pending)
        {
            tally.add(pending.packets, pending.bytes);
        }
    }
    entry.add_pending(origin.segments, origin.size);
    Some(Progress::Continue)
}

/// The two entries that a key can be in, which share a cache line.
#[inline(always)]
fn pair(cpu: &Cpu, hash: KeyHash) -> [&CachedDrop; 2] {
    let index = (hash.0 >> 32) as usize % DROP_CACHE_ENTRIES;
    [&cpu.drop_cache[index], &cpu.drop_cache[index ^ 1]]
}

#[inline(always)]
fn find(cpu: &Cpu, hash: KeyHash) -> Option<&CachedDrop> {
    let [first, _] = pair(cpu, hash);
    if first.hash.get() == hash.0 {
        return Some(first);
    }
    // Worked out afresh, so that the first probe keeps no register busy for this one.
    core::hint::cold_path();
    let [_, second] = pair(cpu, KeyHash(opaque(hash.0)));
    (second.hash.get() == hash.0).then_some(second)
}

/// The key's first entry, unless a source that is being refused now has it.
#[inline(always)]
fn vacancy(cpu: &Cpu, hash: KeyHash, tick: u32) -> &CachedDrop {
    let [first, second] = pair(cpu, hash);
    if tick.wrapping_sub((first.refusal.get() >> 32) as u32) > 1 { first } else { second }
}
