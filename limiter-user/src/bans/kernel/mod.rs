//! The bans in force on one interface.

mod automatic;
mod change;
mod filter;
mod labels;
mod trie;

use std::{cmp::Reverse, ops::ControlFlow, path::Path};

use anyhow::Result;
pub use change::{BanChange, MAX_BANS, MAX_COPIED_BANS};
use limiter_common::layout::{
    bans::{BanEntry, MAX_OWNERS},
    control::Control,
    key::Shape,
    word::Word,
};
pub use trie::Key as TrieKey;

use self::{automatic::AutomaticBans, labels::Labels, trie::Trie};
use super::{ActiveBan, BanOwner, BanReason};
use crate::{
    kernel::bpf::{
        manifest::Manifest,
        mapped::Mapped,
        object::{BAN_FILTER, CONTROL},
    },
    plan::BanTerms,
    policy::{Prefix, PrefixSet},
};

/// Each list of bans that it gives is in the order of their prefixes, with the longest ban of a
/// prefix first, and leaves out those that have ended.
pub struct Bans {
    trie: Trie,
    labels: Labels,
    automatic: AutomaticBans,
    /// Absent until a program has looked for bans.
    filter: Option<Mapped<Word>>,
    control: Mapped<Control>,
}

impl Bans {
    pub(crate) fn open(dir: &Path, manifest: &Manifest) -> Result<Self> {
        let filter = dir.join(BAN_FILTER.1);
        Ok(Self {
            filter: filter.try_exists()?.then(|| Mapped::open(&filter)).transpose()?,
            trie: Trie::open(dir)?,
            labels: Labels::open(dir)?,
            automatic: AutomaticBans::open(dir, manifest)?,
            control: Mapped::open(&dir.join(CONTROL.1))?,
        })
    }

    pub fn active(&self, now: u64) -> Result<Vec<ActiveBan>> {
        Ok(in_order(self.stored(now)?, now))
    }

    /// In no order, and with the program's own that have ended or been lifted.
    pub fn stored(&self, now: u64) -> Result<Vec<ActiveBan>> {
        let mut bans = self.in_trie(now, |_| true)?;
        bans.extend(self.automatic.all()?);
        Ok(bans)
    }

    /// Those that rules imposed: here, before a restart or on another node.
    pub fn automatic(&self, now: u64) -> Result<Vec<ActiveBan>> {
        let mut bans = self.automatic.all()?;
        if self.control[0].bans.stored[1].get() != 0 {
            bans.extend(self.in_trie(now, |_| true)?.into_iter().filter(ActiveBan::is_automatic));
        }
        Ok(in_order(bans, now))
    }

    /// Those that the program imposed itself, in no order, and ended ones too.
    pub(crate) fn evictable(&self) -> Result<Vec<ActiveBan>> {
        self.automatic.all()
    }

    /// Those that hold any of `prefixes`, or lie inside one.
    pub fn overlapping(&self, prefixes: &PrefixSet, now: u64) -> Result<Vec<ActiveBan>> {
        let mut bans = self.automatic.all()?;
        bans.retain(|ban| prefixes.overlaps(ban.prefix));
        if prefixes.widest().iter().all(|prefix| prefix.is_one_address()) {
            prefixes.widest().iter().try_for_each(|its| self.add_holding(*its, now, &mut bans))?;
        } else {
            bans.extend(self.in_trie(now, |prefix| prefixes.overlaps(prefix))?);
        }
        Ok(in_order(bans, now))
    }

    /// What a program has to look for.
    pub(crate) fn terms(&self, now: u64) -> Result<BanTerms> {
        let automatic = self.automatic.all()?.into_iter().filter(|ban| ban.until > now);
        let shapes = automatic.map(|ban| Shape::new(ban.prefix.family(), ban.prefix.length()));
        let mut terms = BanTerms { manual: self.has_any_in_trie(now)?, ..BanTerms::default() };
        terms.shapes.extend(shapes);
        Ok(terms)
    }

    pub(crate) fn has_any_in_trie(&self, now: u64) -> Result<bool> {
        let mut is_found = false;
        self.trie.walk(|_, entry| {
            is_found = entry.longest.until > now;
            if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(is_found)
    }

    pub(crate) fn forget_failed_trial(&self) -> Result<()> {
        self.automatic.forget_failed_trial()
    }

    /// Those that the program did not impose itself, in no order.
    pub(crate) fn in_trie(
        &self,
        now: u64,
        is_wanted: impl Fn(Prefix) -> bool,
    ) -> Result<Vec<ActiveBan>> {
        let (mut bans, mut result) = (Vec::new(), Ok(()));
        self.trie.walk(|prefix, entry| {
            if is_wanted(prefix) {
                result = self.unpack(prefix, &entry, now, &mut bans);
            }
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result.map(|()| bans)
    }

    fn add_holding(&self, prefix: Prefix, now: u64, bans: &mut Vec<ActiveBan>) -> Result<()> {
        let mut next = Some(prefix);
        while let Some(prefix) = next
            && let Some((found, entry)) = self.trie.longest_holding(prefix)?
        {
            self.unpack(found, &entry, now, bans)?;
            next = found.length().checked_sub(1).and_then(|its| Prefix::new(found.address(), its));
        }
        Ok(())
    }

    fn unpack(
        &self,
        prefix: Prefix,
        entry: &BanEntry,
        now: u64,
        bans: &mut Vec<ActiveBan>,
    ) -> Result<()> {
        for place in (0..MAX_OWNERS).filter(|place| entry.ends[*place] > now) {
            let (until, date, tag) = (entry.ends[place], entry.dates[place], entry.tags[place]);
            let Some((name, reason)) = self.labels.get(tag & BanEntry::LABEL)? else { continue };
            let owner = match name {
                Some(name) => BanOwner::Named(name),
                None if tag & BanEntry::AUTOMATIC != 0 => BanOwner::Automatic,
                None => BanOwner::Anonymous,
            };
            let is_from_cluster = tag & BanEntry::FROM_CLUSTER != 0;
            bans.push(ActiveBan {
                date,
                reason,
                is_from_cluster,
                ..ActiveBan::new(prefix, owner, until)
            });
        }
        Ok(())
    }
}

fn in_order(mut bans: Vec<ActiveBan>, now: u64) -> Vec<ActiveBan> {
    bans.retain(|ban| ban.until > now);
    bans.sort_by(|a, b| {
        (a.prefix, Reverse(a.until), &a.owner).cmp(&(b.prefix, Reverse(b.until), &b.owner))
    });
    bans.dedup();
    bans
}
