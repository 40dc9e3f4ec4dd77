//! The trie of banned prefixes, which userspace writes and the program reads.

use std::{io, ops::ControlFlow, path::Path};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable, cast};
use limiter_common::layout::{
    bans::{BanEntry, BanPath, BanScope, FAMILY_BITS, ban_path},
    key::Family,
};

use crate::{
    kernel::bpf::{batch::BatchMap, object::MANUAL_BANS},
    policy::Prefix,
};

/// A page's number stands above the family, so the program's lookups match only the first page.
const PAGE_SHIFT: u32 = 8;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Key {
    pub bits: u32,
    path: BanPath,
}

impl Key {
    pub fn new(prefix: Prefix, page: usize) -> Self {
        let mut path = ban_path(BanScope::EVERYTHING, prefix.family(), prefix.first().into());
        path[0] |= (page as u32) << PAGE_SHIFT;
        Self { bits: FAMILY_BITS + u32::from(prefix.length()), path }
    }

    /// Where the program looks for the prefix's bans of a narrow scope.
    pub(super) fn of_scope(prefix: Prefix, scope: BanScope) -> Self {
        let path = ban_path(scope, prefix.family(), prefix.first().into());
        Self { path, ..Self::new(prefix, 0) }
    }

    pub(super) fn is_of_a_scope(self) -> bool {
        BanScope::is_narrow_path(self.path)
    }

    pub fn prefix(self) -> Option<Prefix> {
        let [family, address @ ..] = self.path;
        let family = if family & 1 == Family::Ipv4 as u32 { Family::Ipv4 } else { Family::Ipv6 };
        let length = self.bits.checked_sub(FAMILY_BITS)?;
        Prefix::from_key(family, u128::from_be_bytes(cast(address)).into(), length as u8)
    }

    pub fn is_first_page(self) -> bool {
        self.path[0] >> PAGE_SHIFT == 0
    }
}

/// Empty until a program has been loaded.
pub struct Trie(Option<BatchMap<Key, BanEntry>>);

impl Trie {
    pub fn open(dir: &Path) -> Result<Self> {
        BatchMap::open(&dir.join(MANUAL_BANS.1)).map(Self)
    }

    pub fn map(&self) -> Result<&BatchMap<Key, BanEntry>> {
        self.0.as_ref().context("the program has no map of bans")
    }

    /// The longest prefix in the trie that holds all of this one.
    pub fn longest_holding(&self, prefix: Prefix) -> io::Result<Option<Prefix>> {
        let key = Key::new(prefix, 0);
        Ok(self
            .longest_match(key)?
            .and_then(|entry| Key { bits: entry.longest.bits, ..key }.prefix()))
    }

    /// The entries of exactly this prefix.
    pub fn pages(&self, prefix: Prefix) -> io::Result<Vec<BanEntry>> {
        let mut pages = Vec::<BanEntry>::new();
        while pages.last().is_none_or(|page| page.longest.has_next_page != 0) {
            let key = Key::new(prefix, pages.len());
            match self.longest_match(key)? {
                Some(entry) if entry.longest.bits == key.bits => pages.push(entry),
                _ => break,
            }
        }
        Ok(pages)
    }

    /// Visits every page of every prefix, and the entries of scopes, which hold no records.
    pub fn walk(
        &self,
        mut visit: impl FnMut(Prefix, Key, BanEntry) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let Some(map) = &self.0 else { return Ok(()) };
        // A key that is deleted during the walk can come with the value of a wider one.
        map.walk(|key, entry| match key.prefix() {
            Some(prefix) if key.bits == entry.longest.bits => visit(prefix, key, entry),
            _ => ControlFlow::Continue(()),
        })
    }

    fn longest_match(&self, key: Key) -> io::Result<Option<BanEntry>> {
        self.0.as_ref().map_or(Ok(None), |map| map.get(&key))
    }
}
