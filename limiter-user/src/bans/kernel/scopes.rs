//! The entries by which the program finds narrow bans. The bans themselves are in their prefix's
//! pages, so each of these only says when the last one of its scope ends.

use anyhow::Result;
use foldhash::HashMap;
use limiter_common::layout::bans::BanEntry;

use super::{
    pages::blank,
    trie::{Key, Trie},
    writes::Writes,
};
use crate::bans::ban::Ban;

#[derive(Default)]
pub struct ScopeEntries(HashMap<Key, u64>);

impl ScopeEntries {
    pub fn of<'a>(bans: impl IntoIterator<Item = &'a Ban>) -> Self {
        let mut entries = Self::default();
        bans.into_iter().for_each(|ban| entries.add(ban));
        entries
    }

    pub fn add(&mut self, ban: &Ban) {
        if !ban.is_lifted && !ban.covers.is_everything() && !ban.is_of_the_program() {
            self.note(Key::of_scope(ban.prefix, ban.covers.scope()), ban.end.0);
        }
    }

    pub fn note(&mut self, key: Key, until: u64) {
        let longest = self.0.entry(key).or_default();
        *longest = until.max(*longest);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn replace(&self, earlier: &Self, writes: &mut Writes) {
        let gone = earlier.0.keys().filter(|key| !self.0.contains_key(key));
        for key in self.0.keys().chain(gone) {
            writes.replace_entry(*key, earlier.entry(*key), self.entry(*key));
        }
    }

    /// Makes the trie hold these in place of `found`, which a killed command may have left wrong.
    pub fn repair(mut self, mut found: Self, trie: &Trie) -> Result<()> {
        found.0.retain(|key, until| self.0.get(key) != Some(until) || self.0.remove(key).is_none());
        let mut writes = Writes::default();
        self.replace(&found, &mut writes);
        writes.make(trie)
    }

    fn entry(&self, key: Key) -> Option<BanEntry> {
        let mut entry = blank(key);
        entry.longest.until = *self.0.get(&key)?;
        Some(entry)
    }
}
