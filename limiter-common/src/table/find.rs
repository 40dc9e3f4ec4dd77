//! Looks for a key's slot.

use core::sync::atomic::Ordering::{Acquire, Relaxed};

use bytemuck::Zeroable;

use super::{Groups, Handle, READS, Table, Ticket};
use crate::layout::{
    key::{Key, KeyHash},
    slot::{Header, Slot, WAYS},
    word::Atomic,
};

pub enum Lookup<'a, W> {
    Found(Handle<'a, W>),
    Absent(Absence),
}

/// What a search saw of a key's home. Every claim for that home changes it, so while it is the
/// same the key is still absent.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Absence {
    pub(super) home: Header,
    /// Its spills, less the ways that no longer hold a key of this home.
    pub(super) spills: u64,
}

impl Absence {
    /// No home has this header, so a claim on it fails.
    const UNCERTAIN: Self = Self { home: Header(u64::MAX), spills: 0 };
}

impl<'a, G: Groups> Table<'a, G> {
    /// For readers, which claim nothing. A claim for a neighbour can hide a key from one search.
    pub fn read(&self, key: &Key) -> Option<Handle<'a, G::Word>> {
        (0..READS).find_map(|_| self.find(key)?.found())
    }

    /// Starts to load the key's home, so that the wait for it overlaps the waits for others.
    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.slot(self.home(hash)).map(|slot| slot.header.load(Relaxed));
    }

    /// [`Self::find`], for the usual case alone.
    #[inline(always)]
    pub fn find_at_home(&self, key: &Key) -> Option<Handle<'a, G::Word>> {
        let index = self.home(key.hash);
        let slot = self.slot(index)?;
        self.read_if_held(slot, index, Header(slot.header.load(Acquire)), key)
    }

    #[inline(always)]
    pub fn find(&self, key: &Key) -> Option<Lookup<'a, G::Word>> {
        let index = self.home(key.hash);
        let group = self.0.group(index / WAYS as u32)?;
        let home_way = index as usize % WAYS;
        let home_slot = &group.0[home_way];
        let home = Header(home_slot.header.load(Acquire));
        if let Some(handle) = self.read_if_held(home_slot, index, home, key) {
            return Some(Lookup::Found(handle));
        }
        let mut spills = home.spills();
        if spills == 0 {
            return Some(Lookup::Absent(Absence { home, spills }));
        }
        for (way, slot) in group.0.iter().enumerate() {
            if spills & (1 << way) == 0 {
                continue;
            }
            let header = Header(slot.header.load(Acquire));
            let index = index - home_way as u32 + way as u32;
            // A newcomer is written to its slot before its home lists it, and may yet be withdrawn.
            if let Some(handle) = self.read_if_held(slot, index, header, key)
                && Header(home_slot.header.load(Acquire)).spills() & (1 << way) != 0
            {
                return Some(Lookup::Found(handle));
            }
            // The key may still be there, so no claim may act on this search.
            if header.identity() == Header::identity_of(key)
                && !header.is_same_tenure(Header(slot.header.load(Acquire)))
            {
                return Some(Lookup::Absent(Absence::UNCERTAIN));
            }
            if header.identity() == 0 || header.home_way() != home_way {
                spills &= !(1 << way);
            }
        }
        Some(Lookup::Absent(Absence { home, spills }))
    }

    /// The header is read before and after the bucket, so that both are one resident's. So is the
    /// address, as the header's version is short enough to come round while a CPU is stalled.
    #[inline(always)]
    fn read_if_held(
        &self,
        slot: &'a Slot<G::Word>,
        index: u32,
        header: Header,
        key: &Key,
    ) -> Option<Handle<'a, G::Word>> {
        let identity = Header::identity_of(key);
        let has_address = || {
            slot.address[0].load(Acquire) == key.address.high
                && slot.address[1].load(Acquire) == key.address.low
        };
        if header.identity() != identity || !has_address() {
            return None;
        }
        let salt = self.salt(identity, key.address);
        let empty_at = slot.bucket.load(Acquire).wrapping_sub(salt);
        let ticket = Ticket { identity, salt, empty_at, index: index.into() };
        (has_address() && header.is_same_tenure(Header(slot.header.load(Acquire))))
            .then_some(Handle { slot, ticket })
    }
}

impl<'a, W> Lookup<'a, W> {
    #[inline(always)]
    pub fn found(self) -> Option<Handle<'a, W>> {
        match self {
            Self::Found(handle) => Some(handle),
            Self::Absent(_) => None,
        }
    }
}
