//! Each CPU's cache of the sources that it has just refused.
//!
//! Such a source is refused again until the kernel's tick advances, without the precise clock or
//! the shared table. Its drops gather in the cache, so no cache line bounces between CPUs.

use super::{Host, Progress, Verdict, Work, count, share};
use crate::{
    layout::{
        control::Control,
        cpu::{CachedDrop, Cpu, Pending},
        key::KeyHash,
    },
    opaque::opaque,
    parse::Origin,
    table::Table,
};

/// A source's first drops go straight to its slot. A crowd that is refused once or twice then
/// stays out of the cache, and an offender outranks it in the table from its first burst on.
const UNCACHED_DROPS: u64 = 8;

/// Pending drops go to their slot at this count, long before they could overflow their entry.
const MOST_PENDING: u64 = 1 << 20;

/// In place of the size from which packets are refused. No frame is this large.
const NO_SIZE: u32 = (1 << 24) - 1;

/// If the cache refuses the packet, counts it for its source and its rule.
#[inline(always)]
pub(super) fn refuse(
    host: &impl Host,
    cpu: &Cpu,
    rule: u32,
    key: KeyHash,
    origin: &Origin,
) -> Option<Verdict> {
    let tick = host.tick();
    if cpu.cached_at_tick.own() != u64::from(tick) {
        return None;
    }
    let entry = find(host, cpu, key)?;
    let refusal = entry.refusal.own();
    if (refusal >> 32) as u32 != tick || origin.size < refusal as u32 >> 8 {
        return None;
    }
    entry.add_pending(1, origin.size);
    let rule = host.plans().rule(rule);
    Some(count::dropped(cpu, rule.row, rule.dry_run, refusal as u8, origin))
}

/// Counts a refused packet for its source, and caches the refusal if that loses no tokens.
#[inline(always)]
pub(super) fn record(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (cpu, tick, origin) = (host.cpu()?, host.tick(), &work.packet.origin);
    let source = Table(host).handle(work.charges[0].ticket)?;
    let (counted, slot) = (source.dropped().packets.get(), source.ticket.index());
    let (hash, is_blameless) = (work.cache_key, work.is_blameless);
    work.forecast.counted_a_drop = true;
    if counted < UNCACHED_DROPS {
        let (packets, bytes) = (origin.segments.into(), origin.size.into());
        Table(host).add_drops(&Pending { slot, hash, packets, bytes, is_blameless });
        return Some(Progress::Continue);
    }
    // Where a merged packet did not fit, a single one might.
    work.may_cache &= origin.segments == 1;
    if work.may_cache {
        cpu.cached_at_tick.set(tick.into());
    }
    let entry = find(host, cpu, hash).unwrap_or_else(|| vacancy(host, cpu, hash, tick));
    let pending = entry.pending();
    let from_size = if work.may_cache { work.cache_from_size } else { NO_SIZE };
    let refusal =
        from_size << 8 | (CachedDrop::BLAMELESS * u32::from(is_blameless)) | work.reason as u32;
    entry.refusal.set(u64::from(tick) << 32 | u64::from(refusal));

    let is_alike = (pending.hash, pending.slot, pending.is_blameless) == (hash, slot, is_blameless);
    // Eviction ranks a source by the count in its slot, so that is kept within a factor of two.
    if !is_alike || pending.packets >= counted.min(MOST_PENDING) {
        entry.drops.set(0);
        entry.slot.set(slot.into());
        entry.hash.set(hash.0);
        if pending.packets != 0 {
            // A source has another slot once the table has been resized. Its key may differ in the TTL.
            let slot =
                if pending.hash.0 >> u8::BITS == hash.0 >> u8::BITS { slot } else { pending.slot };
            Table(host).add_drops(&Pending { slot, ..pending });
        }
    }
    entry.add_pending(origin.segments, origin.size);
    Some(Progress::Continue)
}

/// Where sources are known by their distance, a flood in a source's name must not get its real
/// packets refused. So the TTL is part of the key, in bits that name no slot.
#[inline(always)]
pub(super) fn key(host: &impl Host, rule: u32, hash: KeyHash, origin: &Origin) -> KeyHash {
    if share::applies(host, rule) { KeyHash(hash.0 ^ u64::from(origin.ttl)) } else { hash }
}

/// For a source that is banned as a whole, and so can be refused before the bans are looked up.
/// The key changes with each command, so an unban takes effect at once.
#[inline(always)]
pub(super) fn key_of_banned(control: &Control, hash: KeyHash) -> KeyHash {
    KeyHash(hash.0 ^ (0x80 | control.bans.commits.get() & 0x7f))
}

/// The two entries that a key can be in, which share a cache line.
#[inline(always)]
fn pair<'a>(host: &'a impl Host, cpu: &'a Cpu, hash: KeyHash) -> [&'a CachedDrop; 2] {
    let index = hash.0 >> 32;
    [host.cached_drop(cpu, index), host.cached_drop(cpu, index ^ 1)]
}

#[inline(always)]
fn find<'a>(host: &'a impl Host, cpu: &'a Cpu, hash: KeyHash) -> Option<&'a CachedDrop> {
    let [first, _] = pair(host, cpu, hash);
    if first.hash.own() == hash.0 {
        return Some(first);
    }
    // Worked out afresh, so that the first probe keeps no register busy for this one.
    core::hint::cold_path();
    let [_, second] = pair(host, cpu, KeyHash(opaque(hash.0)));
    (second.hash.own() == hash.0).then_some(second)
}

/// The key's first entry, unless a source that is being refused now has it.
#[inline(always)]
fn vacancy<'a>(host: &'a impl Host, cpu: &'a Cpu, hash: KeyHash, tick: u32) -> &'a CachedDrop {
    let [first, second] = pair(host, cpu, hash);
    if tick.wrapping_sub((first.refusal.own() >> 32) as u32) > 1 { first } else { second }
}
