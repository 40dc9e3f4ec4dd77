//! Changes to the trie, gathered so that one system call makes them all.

use anyhow::{Context, Result};
use foldhash::HashSet;
use limiter_common::layout::bans::BanEntry;

use super::{
    pages::{Census, blank},
    trie::{Key, Trie},
};
use crate::policy::Prefix;

#[derive(Default)]
pub struct Writes {
    keys: Vec<Key>,
    pages: Vec<BanEntry>,
    emptied: Vec<Key>,
    /// What each key held, if it held anything.
    earlier: Vec<(Key, BanEntry)>,
    /// Of the whole trie, once they are made.
    pub census: Census,
}

impl Writes {
    pub fn onto(census: Census) -> Self {
        Self { census, ..Self::default() }
    }

    pub fn replace(&mut self, prefix: Prefix, earlier: &[BanEntry], pages: Vec<BanEntry>) {
        for (number, page) in earlier.iter().enumerate() {
            let key = Key::new(prefix, number);
            self.census.remove(page);
            self.earlier.push((key, *page));
            self.emptied.extend((number >= pages.len()).then_some(key));
        }
        for (number, page) in pages.into_iter().enumerate() {
            self.census.add(&page);
            self.keys.push(Key::new(prefix, number));
            self.pages.push(page);
        }
    }

    /// For an entry that holds no records.
    pub fn replace_entry(&mut self, key: Key, earlier: Option<BanEntry>, entry: Option<BanEntry>) {
        self.earlier.extend(earlier.map(|earlier| (key, earlier)));
        match entry {
            Some(entry) => {
                self.keys.push(key);
                self.pages.push(entry);
            }
            None => self.emptied.push(key),
        }
    }

    /// Makes all of them, or none.
    pub fn make(&self, trie: &Trie) -> Result<()> {
        let map = trie.map()?;
        if self.keys.is_empty() {
            return Ok(map.remove(&self.emptied)?);
        }
        let keys = [&self.keys[..], &self.emptied].concat();
        let blanks = self.emptied.iter().map(|key| blank(*key));
        let pages: Vec<_> = self.pages.iter().copied().chain(blanks).collect();
        if let Err((written, error)) = map.write(&keys, &pages) {
            self.undo(trie, &keys[..written])?;
            return Err(error)
                .context("the kernel has no memory for the bans, so none was changed");
        }
        // A blank entry does no harm, and is cleared out with the bans that have ended.
        let _ = map.remove(&self.emptied);
        Ok(())
    }

    fn undo(&self, trie: &Trie, written: &[Key]) -> Result<()> {
        let (keys, pages): (Vec<_>, Vec<_>) = self.earlier.iter().copied().unzip();
        let held: HashSet<_> = keys.iter().collect();
        let new: Vec<_> = written.iter().filter(|key| !held.contains(key)).copied().collect();
        trie.map()?.remove(&new)?;
        Ok(trie.map()?.write(&keys, &pages).map_err(|(_, error)| error)?)
    }
}
