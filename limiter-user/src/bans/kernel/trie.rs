//! The trie of banned prefixes, which userspace writes and the program reads.

use std::{io, ops::ControlFlow, path::Path};

use anyhow::Result;
use bytemuck::{Pod, Zeroable, cast};
use limiter_common::layout::{
    bans::{BanEntry, BanPath, FAMILY_BITS, ManualBan, ban_path},
    key::Family,
};

use crate::{
    kernel::bpf::{batch::BatchMap, object::MANUAL_BANS},
    policy::Prefix,
};

/// The trie of formats 2 and 3, which has room for 65,536 bans and none for owners.
pub const EARLIER_PIN: &str = "manual-bans";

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
    fn prefix(self) -> Option<Prefix> {
        let [family, address @ ..] = self.path;
        let family = if family == Family::Ipv4 as u32 { Family::Ipv4 } else { Family::Ipv6 };
        let length = self.bits.checked_sub(FAMILY_BITS)?;
        Prefix::from_key(family, u128::from_be_bytes(cast(address)).into(), length as u8)
    }
}

pub enum Trie {
    /// No program has needed one yet.
    Absent,
    /// This is only ever read.
    Earlier(BatchMap<Key, ManualBan>),
    Current(BatchMap<Key, BanEntry>),
}

impl Trie {
    pub fn open(dir: &Path, is_earlier: bool) -> Result<Self> {
        let trie = match is_earlier {
            true => BatchMap::open(&dir.join(EARLIER_PIN))?.map(Self::Earlier),
            false => BatchMap::open(&dir.join(MANUAL_BANS.1))?.map(Self::Current),
        };
        Ok(trie.unwrap_or(Self::Absent))
    }

    /// The entry of the longest prefix that holds all of this one.
    pub fn longest_holding(&self, prefix: Prefix) -> io::Result<Option<(Prefix, BanEntry)>> {
        let key = prefix.into();
        let entry = match self {
            Self::Absent => None,
            Self::Earlier(map) => map.get(&key)?.map(with_one_owner),
            Self::Current(map) => map.get(&key)?,
        };
        Ok(entry.and_then(|entry| Some((Key { bits: entry.longest.bits, ..key }.prefix()?, entry))))
    }

    pub fn walk(
        &self,
        mut visit: impl FnMut(Prefix, BanEntry) -> ControlFlow<()>,
    ) -> io::Result<()> {
        // A key that is deleted during the walk can come with the value of a wider one.
        let mut visit = |key: Key, entry: BanEntry| match key.prefix() {
            Some(prefix) if key.bits == entry.longest.bits => visit(prefix, entry),
            _ => ControlFlow::Continue(()),
        };
        match self {
            Self::Absent => Ok(()),
            Self::Earlier(map) => map.walk(|key, ban| visit(key, with_one_owner(ban))),
            Self::Current(map) => map.walk(visit),
        }
    }
}

fn with_one_owner(ban: ManualBan) -> BanEntry {
    let mut entry = BanEntry { longest: ban, ..BanEntry::zeroed() };
    entry.ends[0] = ban.until;
    entry.tags[0] = if ban.is_from_cluster == 0 { 0 } else { BanEntry::FROM_CLUSTER };
    entry
}
