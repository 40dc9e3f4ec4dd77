//! The bans in force on one interface, as the kernel holds them.
//!
//! An entry of the trie holds eight records, and further ones go in pages under keys that the
//! program never looks up. A narrow ban also has an entry under its scope's key, which is rebuilt
//! from the records after a command was killed. An unban is kept for as long as its ban may have a
//! copy elsewhere.

mod automatic;
mod change;
mod filter;
mod forget;
mod labels;
mod pages;
mod scopes;
mod trie;
mod writes;

use std::{cmp::Reverse, collections::BTreeSet, ops::ControlFlow, path::Path};

use anyhow::Result;
pub use change::{BanChange, MAX_BANS, MAX_COPIED_BANS};
use limiter_common::layout::{bans::BanScope, control::Control, key::Shape, word::Word};
pub use trie::Key as TrieKey;

use self::{automatic::AutomaticBans, labels::Labels, pages::Census, trie::Trie};
use super::{
    ban::Ban,
    label::RuleName,
    time::{Moment, Uptime},
};
use crate::{
    kernel::bpf::{
        manifest::Manifest,
        mapped::Mapped,
        object::{BAN_FILTER, CONTROL},
    },
    plan::BanTerms,
    policy::{Prefix, PrefixSet},
};

/// No list that it gives has a ban that has ended.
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
        Ok(Self {
            filter: Mapped::if_pinned(&dir.join(BAN_FILTER.1))?,
            trie: Trie::open(dir)?,
            labels: Labels::open(dir)?,
            automatic: AutomaticBans::open(dir, manifest)?,
            control: Mapped::open(&dir.join(CONTROL.1))?,
        })
    }

    /// In the order of their prefixes, with the longest ban of a prefix first.
    pub fn active(&self, now: Uptime) -> Result<Vec<Ban>> {
        Ok(in_order(self.with_unbans(at(now))?))
    }

    /// In no order.
    pub fn with_unbans(&self, now: Moment) -> Result<Vec<Ban>> {
        let mut bans = self.in_trie(now.uptime, |_| true)?;
        bans.extend(self.of_the_program(now)?);
        Ok(bans)
    }

    /// In no order.
    pub fn of_the_program(&self, now: Moment) -> Result<Vec<Ban>> {
        self.automatic.all(now)
    }

    /// The active ones that rules imposed: here, before a restart or on another node.
    pub fn automatic(&self, now: Uptime) -> Result<Vec<Ban>> {
        let mut bans = self.of_the_program(at(now))?;
        if self.census().automatic != 0 {
            bans.extend(self.in_trie(now, |_| true)?.into_iter().filter(Ban::is_automatic));
        }
        Ok(in_order(bans))
    }

    /// The active ones that hold any of `prefixes`, or lie inside one.
    pub fn overlapping(&self, prefixes: &PrefixSet, now: Uptime) -> Result<Vec<Ban>> {
        let mut bans = self.of_the_program(at(now))?;
        bans.retain(|ban| prefixes.overlaps(ban.prefix));
        if prefixes.widest().iter().all(|prefix| prefix.is_one_address()) {
            for address in prefixes.widest() {
                self.add_holding(*address, now, &mut bans)?;
            }
        } else {
            bans.extend(self.in_trie(now, |prefix| prefixes.overlaps(prefix))?);
        }
        Ok(in_order(bans))
    }

    /// What a program has to look for.
    pub(crate) fn terms(&self, now: Uptime) -> Result<BanTerms> {
        let automatic = self.automatic.prefixes(now)?.into_iter();
        let shapes = automatic.map(|(prefix, _)| Shape::new(prefix.family(), prefix.length()));
        Ok(BanTerms { shapes: shapes.collect(), ..BanTerms::default() })
    }

    /// It may be true of bans in the trie that have ended.
    pub(crate) fn has_narrow(&self, now: Uptime) -> Result<bool> {
        Ok(self.control().has_narrow_bans.get() != 0
            || self
                .automatic
                .prefixes(now)?
                .iter()
                .any(|(_, scope)| *scope != BanScope::EVERYTHING))
    }

    /// The rules that bans by hand are for.
    pub(crate) fn rules_named(&self, now: Uptime) -> Result<BTreeSet<RuleName>> {
        if self.control().has_narrow_bans.get() == 0 {
            return Ok(BTreeSet::new());
        }
        let bans = self.in_trie(now, |_| true)?.into_iter();
        let by_hand = bans.filter(|ban| !ban.is_lifted && !ban.is_automatic());
        Ok(by_hand.filter_map(|ban| ban.covers.rule().cloned()).collect())
    }

    /// Unbans do not count.
    pub(crate) fn has_any_in_trie(&self, now: Uptime) -> Result<bool> {
        let mut is_found = false;
        self.trie.walk(|_, _, page| {
            is_found = page.longest.until > now.0;
            if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(is_found)
    }

    pub(crate) fn forget_void(&self) -> Result<()> {
        self.automatic.forget_void()
    }

    /// The unbans, and the bans that the program did not impose itself, in no order.
    pub(crate) fn in_trie(
        &self,
        now: Uptime,
        is_wanted: impl Fn(Prefix) -> bool,
    ) -> Result<Vec<Ban>> {
        let mut bans = Vec::new();
        let mut result = Ok(());
        self.trie.walk(|prefix, _, page| {
            if is_wanted(prefix) {
                result = self.unpack(prefix, &page, now, &mut bans);
            }
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result.map(|()| bans)
    }

    fn add_holding(&self, prefix: Prefix, now: Uptime, bans: &mut Vec<Ban>) -> Result<()> {
        let mut next = Some(prefix);
        while let Some(prefix) = next
            && let Some(found) = self.trie.longest_holding(prefix)?
        {
            bans.extend(self.unpack_all(found, &self.trie.pages(found)?, now)?);
            let wider = found.length().checked_sub(1);
            next = wider.and_then(|length| Prefix::new(found.address(), length));
        }
        Ok(())
    }

    fn control(&self) -> &Control {
        &self.control[0]
    }

    fn census(&self) -> Census {
        let [by_hand, automatic] = self.control().bans.stored.each_ref().map(Word::get);
        Census { by_hand, automatic, unbans: self.control().unbans.get() }
    }

    fn set_census(&self, census: Census) {
        let [by_hand, automatic] = &self.control().bans.stored;
        by_hand.set(census.by_hand);
        automatic.set(census.automatic);
        self.control().unbans.set(census.unbans);
    }
}

/// For a reader that has no use for dates.
fn at(uptime: Uptime) -> Moment {
    Moment { uptime, ..Moment::default() }
}

fn in_order(mut bans: Vec<Ban>) -> Vec<Ban> {
    bans.retain(|ban| !ban.is_lifted);
    bans.sort_by(|a, b| {
        (a.prefix, Reverse(a.end), a.subject()).cmp(&(b.prefix, Reverse(b.end), b.subject()))
    });
    bans.dedup();
    bans
}
