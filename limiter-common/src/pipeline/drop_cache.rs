//! Each CPU's cache of the sources that it has just refused.
//!
//! Such a source is refused again until the kernel's tick advances, without the precise clock or
//! the shared table. Its drops gather in the cache, so no cache line bounces between CPUs.
//!
//! It is used only if the bucket has room for six ticks' worth of tokens, so that none overflow,
//! and only from a source's ninth refusal. A refusal by a flow's or a destination's limit holds for
//! that flow alone. One that counts towards a ban is never cached, nor is a known source's under a
//! fair total.

use bytemuck::NoUninit;

use super::count::{self, Verdict};
use crate::{
    host::Host,
    layout::{
        control::Control,
        counters::Reason,
        cpu::{CachedDrop, Cpu, Pending},
        key::KeyHash,
        plan::{BANNED_RULE, RulePlan},
    },
    opaque::opaque,
    parse::{Origin, Packet},
    step::{apply, scalars, step},
    table::Table,
};

/// A source's first drops go straight to its slot. A crowd that is refused once or twice then
/// stays out of the cache, and an offender outranks it in the table from its first burst on.
const UNCACHED_DROPS: u64 = 8;

/// Pending drops go to their slot at this count, long before they could overflow their entry.
const MOST_PENDING: u64 = 1 << 20;

/// As the size from which a refusal holds. No frame is this large.
pub(super) const NO_SIZE: u32 = (1 << 24) - 1;

/// As the tag of the flows that a refusal holds for.
pub(super) const ALL_FLOWS: u32 = 0;

/// A refusal, and the later packets that it holds for.
pub(super) struct Entry {
    pub key: KeyHash,
    /// The source's slot, in which its drops are counted.
    pub slot: u32,
    pub reason: Reason,
    pub is_collateral: bool,
    /// It counts as a packet that a known source lost to a shared limit.
    pub is_loss_of_known: bool,
    pub from_size: u32,
    /// Of the one flow that it holds for, or of the packets that a narrow ban covers.
    pub flow_tag: u32,
}

/// Tells apart the refusals of one source. It takes the low byte of its hash, which names no slot.
#[repr(transparent)]
#[derive(Clone, Copy, NoUninit)]
pub(super) struct Variant(u32);
scalars!(Variant);

impl Variant {
    /// A flood in a source's name must not get its real packets refused.
    #[inline(always)]
    pub fn of(rule: &RulePlan, origin: &Origin) -> Self {
        Self((origin.ttl & rule.ttl_mask).into())
    }

    /// It changes with each command, so an unban takes effect at once.
    #[inline(always)]
    pub fn of_banned(control: &Control) -> Self {
        Self(0x80 | control.bans.commits.get() as u32 & 0x7f)
    }

    #[inline(always)]
    pub fn of_any(
        control: &Control,
        rule: &RulePlan,
        origin: &Origin,
        is_wholly_banned: bool,
    ) -> Self {
        if is_wholly_banned { Self::of_banned(control) } else { Self::of(rule, origin) }
    }

    /// What the cache knows a source by, given its hash in the rule's first bucket.
    #[inline(always)]
    pub fn key(self, source: KeyHash) -> KeyHash {
        KeyHash(source.0 ^ u64::from(self.0))
    }
}

#[inline(always)]
pub(super) fn hash_of(host: &impl Host, rule: &RulePlan, origin: &Origin) -> KeyHash {
    rule.keyings.of(origin.family, origin.source).key(origin.source, &host.settings().secret).hash
}

/// Which of the source's packets were found to be banned within this tick.
#[inline(always)]
pub(super) fn tag_of_ban(host: &impl Host, origin: &Origin) -> Option<u32> {
    host.settings().has_drop_cache.then_some(())?;
    let hash = hash_of(host, host.plans().rule(BANNED_RULE), origin);
    let entry = find(host, host.cpu()?, Variant::of_banned(host.control()?).key(hash))?;
    (entry.tick() == host.tick()).then(|| entry.flow_tag())
}

/// The cache's stage in the general route. If it refuses the packet, that has been counted.
#[apply(step)]
#[needs(has_drop_cache)]
pub(super) fn refuse_again(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    variant: Variant,
) -> Option<Verdict> {
    // Where a merged packet did not fit, a single one might, and the other way round.
    (host.settings().has_drop_cache && packet.origin.segments == 1).then_some(())?;
    (!packet.is_sampled).then_some(())?;
    let key = variant.key(hash_of(host, rule, &packet.origin));
    let holds = |tag| {
        !host.settings().has_flow_keys
            || tag == ALL_FLOWS
            || u32::from(rule.place) == BANNED_RULE
            || tag == packet.flow.tag(packet.origin.source)
    };
    let verdict = refuse(host, host.cpu()?, rule, key, &packet.origin, holds)?;
    count::for_customer(host, packet, verdict);
    Some(verdict)
}

/// If the cache refuses the packet, counts it for its source and its rule. `holds` says whether a
/// refusal with a given tag holds for it.
#[inline(always)]
pub(super) fn refuse(
    host: &impl Host,
    cpu: &Cpu,
    rule: &RulePlan,
    key: KeyHash,
    origin: &Origin,
    holds: impl FnOnce(u32) -> bool,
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
    if !holds(entry.flow_tag()) {
        return None;
    }
    entry.add_pending(1, origin.size);
    let verdict = count::dropped(cpu, rule.row, rule.dry_run, refusal as u8, origin);
    if refusal as u32 & CachedDrop::LOSS_OF_KNOWN != 0
        && let Some(log) = host.flood_log()
    {
        log.rules[usize::from(rule.row)].known_refused.bump(1);
    }
    Some(verdict)
}

/// Counts a refused packet for its source, and caches the refusal.
#[inline(always)]
pub(super) fn record(host: &impl Host, origin: &Origin, new: &Entry) {
    let Some(cpu) = host.cpu() else { return };
    let table = Table(host);
    let Entry { key, slot, is_collateral, .. } = *new;
    let counted = table.drops(slot);
    let packets = origin.segments.into();
    let this_drop = Pending { slot, hash: key, packets, bytes: origin.size.into(), is_collateral };
    if counted < UNCACHED_DROPS {
        table.add_drops(&this_drop);
        return;
    }
    let tick = host.tick();
    if host.settings().has_drop_cache && new.from_size != NO_SIZE {
        cpu.cached_at_tick.set(tick.into());
    }
    let entry = find(host, cpu, key).unwrap_or_else(|| vacancy(host, cpu, key, tick));
    let pending = entry.pending();
    let is_alike =
        pending.hash == key && pending.slot == slot && pending.is_collateral == is_collateral;
    // Gathering pays only for a source that comes back within the tick.
    let gathers = is_alike && entry.tick() == tick;
    let flags = (CachedDrop::COLLATERAL * u32::from(is_collateral))
        | (CachedDrop::LOSS_OF_KNOWN * u32::from(new.is_loss_of_known));
    entry
        .refusal
        .set(u64::from(tick) << 32 | u64::from(new.from_size << 8 | flags | new.reason as u32));
    entry.set_slot(slot, new.flow_tag);
    // Eviction ranks a source by the count in its slot, so that is kept within a factor of two.
    if gathers && pending.packets < counted.min(MOST_PENDING) {
        return entry.add_pending(origin.segments, origin.size);
    }
    entry.drops.set(0);
    entry.hash.set(key.0);
    table.add_drops(&this_drop);
    if pending.packets != 0 {
        // A source has another slot once the table has been resized. Its key may differ in the TTL.
        let is_same_source = pending.hash.0 >> u8::BITS == key.0 >> u8::BITS;
        table.add_drops(&Pending {
            slot: if is_same_source { slot } else { pending.slot },
            ..pending
        });
    }
}

/// The two entries that a key can be in, which share a cache line.
#[inline(always)]
fn pair<'a>(host: &'a impl Host, cpu: &'a Cpu, key: KeyHash) -> [&'a CachedDrop; 2] {
    let index = key.0 >> 32;
    [host.cached_drop(cpu, index), host.cached_drop(cpu, index ^ 1)]
}

#[inline(always)]
fn find<'a>(host: &'a impl Host, cpu: &'a Cpu, key: KeyHash) -> Option<&'a CachedDrop> {
    let [first, _] = pair(host, cpu, key);
    if first.hash.own() == key.0 {
        return Some(first);
    }
    // Worked out afresh, so that the first probe keeps no register busy for this one.
    core::hint::cold_path();
    let [_, second] = pair(host, cpu, KeyHash(opaque(key.0)));
    (second.hash.own() == key.0).then_some(second)
}

/// The key's first entry, unless a source that is being refused now has it.
#[inline(always)]
fn vacancy<'a>(host: &'a impl Host, cpu: &'a Cpu, key: KeyHash, tick: u32) -> &'a CachedDrop {
    let [first, second] = pair(host, cpu, key);
    if tick.wrapping_sub(first.tick()) > 1 { first } else { second }
}
