//! The table of buckets: groups of eight slots, with no allocator and no list.
//!
//! A key's hash names a group and a home slot in it. Most keys live at home, so a packet touches
//! one cache line. docs/architecture.md gives the argument for why claims are safe.

mod claim;
mod eviction;
pub mod logs;
mod slot;

pub use claim::search;
pub use slot::{Group, Header, Slot, WAYS};

use crate::layout::{
    key::{Key, KeyHash},
    plan::LIMIT_PLACES,
};

/// The table opens with one slot for each limit, for buckets that are never evicted.
pub const RESERVED_GROUPS: u32 = (LIMIT_PLACES / WAYS) as u32;

/// What [`search`] returns when it lost a race and must be repeated.
pub const CONTENDED: u32 = u32::MAX;

/// The index of the slot where a key is looked for first, in a table of `groups` shared groups.
#[inline(always)]
pub fn home(hash: KeyHash, groups: u32) -> u32 {
    let group = RESERVED_GROUPS + hash.group(groups);
    group * WAYS as u32 + hash.fingerprint() as u32 % WAYS as u32
}

/// The slot of a limit's bucket for all sources.
pub fn reserved(table: &[Group], limit_id: u16) -> &Slot {
    let place = usize::from(limit_id) % LIMIT_PLACES;
    &table[place / WAYS].0[place % WAYS]
}

/// For readers, which claim nothing.
pub fn find<'a>(table: &'a [Group], key: &Key) -> Option<&'a Slot> {
    let groups = table.len() as u32 - RESERVED_GROUPS;
    table[home(key.hash, groups) as usize / WAYS].0.iter().find(|slot| slot.holds(key))
}

/// Every slot, in the order of their indexes.
pub fn slots(table: &[Group]) -> impl Iterator<Item = &Slot> {
    table.iter().flat_map(|group| &group.0)
}

/// A key that was not at home, and what is needed to give it a slot.
#[repr(C)]
pub struct Wanted {
    pub key: Key,
    pub now: u64,
    /// The reading of the key's own limit at `now`.
    pub issued: u64,
}
