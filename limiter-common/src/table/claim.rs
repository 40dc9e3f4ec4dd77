//! Finds a key that is away from home, or gives it a slot.

use super::{CONTENDED, Group, Header, Slot, WAYS, Wanted, eviction, home};
use crate::{opaque::opaque, pipeline::host::Host};

/// The index of the slot that holds the key, claimed with a full bucket if there was none.
#[inline(always)]
pub fn search(host: &impl Host, wanted: &Wanted) -> u32 {
    let index = home(wanted.key.hash, host.settings().groups);
    let (group, home_way) = (index / WAYS as u32, index as usize % WAYS);
    match host.group(group).and_then(|slots| way_of(host, slots, home_way, wanted)) {
        Some(way) => group * WAYS as u32 + way as u32,
        None => CONTENDED,
    }
}

#[inline(always)]
fn way_of(host: &impl Host, group: &Group, home_way: usize, wanted: &Wanted) -> Option<usize> {
    let home = &group.0[home_way];
    // Every claim for this home changes its header, so locking it below validates the search.
    let seen = home.header();
    if home.holds(&wanted.key) {
        return Some(home_way);
    }
    let mut spills = seen.spills();
    if spills != 0 {
        for (way, slot) in group.0.iter().enumerate() {
            if spills & (1 << way) == 0 {
                continue;
            }
            let header = slot.header();
            if slot.holds(&wanted.key) {
                return Some(way);
            }
            // A slot that is being claimed may yet be handed back to this very key.
            if header.is_locked() || header != slot.header() {
                return None;
            }
            if header.home_way() != home_way {
                spills &= !(1 << way);
            }
        }
    }
    if seen.is_locked() {
        return None;
    }

    let victim = eviction::choose(host, group, home_way, wanted)?;
    let way = opaque(victim.way as u64) as usize % WAYS;
    let cpu = host.cpu()?;
    let full = host.bucket(wanted.key.limit_id()).bucket.full(wanted.issued);
    let moved_in = if way == home_way {
        victim.header == seen && move_in(home, seen, spills, victim.word, wanted, full)
    } else {
        if !home.header.replace(seen.0, seen.locked().0) {
            return None;
        }
        let header = victim.header;
        let moved_in = !header.is_locked()
            && move_in(&group.0[way], header, header.spills(), victim.word, wanted, full);
        home.header.publish(seen.with_spills(spills | 1 << way).released().0);
        moved_in
    };
    if !moved_in {
        return None;
    }
    cpu.newcomers.bump(1);
    if victim.in_debt {
        cpu.evicted_in_debt.bump(1);
    }
    Some(way)
}

/// Replaces a slot's resident, unless its header or its word has changed since it was chosen.
#[inline(always)]
fn move_in(
    slot: &Slot,
    header: Header,
    spills: u64,
    word: u64,
    wanted: &Wanted,
    full: u64,
) -> bool {
    if !slot.header.replace(header.0, header.with_identity(0).locked().0) {
        return false;
    }
    if !slot.word.replace(word, full) {
        slot.header.publish(header.released().0);
        return false;
    }
    slot.address[0].set(wanted.key.address.high);
    slot.address[1].set(wanted.key.address.low);
    slot.passed.clear();
    slot.dropped.clear();
    let identity = Header::identity_of(&wanted.key);
    slot.header.publish(header.with_identity(identity).with_spills(spills).released().0);
    true
}
