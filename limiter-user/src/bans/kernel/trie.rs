//! The trie of banned prefixes, which userspace writes and the program reads.

use std::{io, ops::ControlFlow, path::Path};

use anyhow::Result;
use bytemuck::{Pod, Zeroable, cast};
use limiter_common::layout::{
    bans::{BanEntry, BanPath, FAMILY_BITS, ban_path},
    key::Family,
};

use crate::{
    kernel::bpf::{batch::BatchMap, object::MANUAL_BANS},
    policy::Prefix,
};

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Key {
    pub bits: u32,
    path: BanPath,
}

impl From<Prefix> for Key {
    fn from(prefix: Prefix) -> Self {
        let path = ban_path(prefix.family(), prefix.first().into());
        Self { bits: FAMILY_BITS + u32::from(prefix.length()), path }
    }
}

impl Key {
    pub fn prefix(self) -> Option<Prefix> {
        let [family, address @ ..] = self.path;
        let family = if family == Family::Ipv4 as u32 { Family::Ipv4 } else { Family::Ipv6 };
        let length = self.bits.checked_sub(FAMILY_BITS)?;
        Prefix::from_key(family, u128::from_be_bytes(cast(address)).into(), length as u8)
    }
}

/// Empty until a program has been loaded.
pub struct Trie(pub Option<BatchMap<Key, BanEntry>>);

impl Trie {
    pub fn open(dir: &Path) -> Result<Self> {
        BatchMap::open(&dir.join(MANUAL_BANS.1)).map(Self)
    }

    /// The entry of the longest prefix that holds all of this one.
    pub fn longest_holding(&self, prefix: Prefix) -> io::Result<Option<(Prefix, BanEntry)>> {
        let key = prefix.into();
        let entry = self.0.as_ref().map(|map| map.get(&key)).transpose()?.flatten();
        Ok(entry.and_then(|entry| Some((Key { bits: entry.longest.bits, ..key }.prefix()?, entry))))
    }

    pub fn walk(
        &self,
        mut visit: impl FnMut(Prefix, BanEntry) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let Some(map) = &self.0 else { return Ok(()) };
        // A key that is deleted during the walk can come with the value of a wider one.
        map.walk(|key, entry| match key.prefix() {
            Some(prefix) if key.bits == entry.longest.bits => visit(prefix, entry),
            _ => ControlFlow::Continue(()),
        })
    }
}
