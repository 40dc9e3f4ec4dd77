//! Gives back the memory of bans that have ended, and of unbans that are no longer needed.

use std::ops::ControlFlow;

use anyhow::Result;
use foldhash::HashSet;
use limiter_common::layout::bans::{BanEntry, FOREVER};

use super::{
    Bans,
    filter::Draft,
    pages::{Census, is_lifted, used_places},
    scopes::ScopeEntries,
    writes::Writes,
};
use crate::{
    bans::{ban::Ban, time::Uptime},
    policy::Prefix,
};

/// Ended bans are cleared out after as many writes as there were bans, and no sooner than this.
const FEWEST_WRITES: u64 = 4096;

impl Bans {
    /// For when no copy of their bans is left anywhere.
    pub fn forget_unbans(&mut self, prefixes: Vec<Prefix>, now: Uptime) -> Result<()> {
        let census = self.retain(prefixes, self.census(), now, |ban| !ban.is_lifted)?;
        self.set_census(census);
        Ok(())
    }

    /// Removes what has ended, the `surplus` unbans that would end first, and the labels that none
    /// has. Then it counts what is left.
    pub(super) fn clear_out(&mut self, now: Uptime, surplus: usize) -> Result<()> {
        let unbans_until = self.end_of_first_unbans(surplus)?.max(now);
        let mut ended = Vec::new();
        let mut partly_ended = Vec::new();
        let mut census = Census::default();
        let mut first_end = FOREVER;
        let mut labels = HashSet::default();
        let filter = Draft::new();
        let mut scopes = ScopeEntries::default();
        self.trie.walk(|prefix, key, page| {
            if key.is_of_a_scope() {
                scopes.note(key, page.longest.until);
                return ControlFlow::Continue(());
            }
            let lasts = |place: &usize| {
                page.ends[*place] > if is_lifted(&page, *place) { unbans_until.0 } else { now.0 }
            };
            let lasting = used_places(&page).filter(lasts).count();
            let is_only_page = key.is_first_page() && page.longest.has_next_page == 0;
            if used_places(&page).next().is_none() || (lasting == 0 && is_only_page) {
                ended.push(key);
                return ControlFlow::Continue(());
            }
            census.add(&page);
            partly_ended.extend((lasting < used_places(&page).count()).then_some(prefix));
            for place in used_places(&page).filter(lasts) {
                first_end = first_end.min(page.ends[place]);
                labels.insert(page.tags[place] & BanEntry::LABEL);
            }
            if page.longest.until > now.0 {
                filter.add(prefix);
            }
            ControlFlow::Continue(())
        })?;
        self.trie.map()?.remove(&ended)?;
        let census =
            self.retain(partly_ended, census, now, |ban| !ban.is_lifted || ban.end > unbans_until)?;
        self.repair_scopes(scopes, &filter, now)?;
        self.labels.keep_only(&labels)?;
        self.set_census(census);
        self.control().bans.first_end.set(first_end);
        let stored = census.by_hand + census.automatic + census.unbans;
        self.control().bans.writes_left.set(FEWEST_WRITES.max(stored));
        self.install_filter(&filter, now)
    }

    /// Also adds the narrow bans to the filter.
    fn repair_scopes(&self, found: ScopeEntries, filter: &Draft, now: Uptime) -> Result<()> {
        if found.is_empty() && self.control().has_narrow_bans.get() == 0 {
            return Ok(());
        }
        let mut bans = self.in_trie(now, |_| true)?;
        bans.retain(|ban| !ban.is_lifted && !ban.covers.is_everything());
        bans.iter().for_each(|ban| filter.add(ban.prefix));
        ScopeEntries::of(&bans).repair(found, &self.trie)?;
        self.control().has_narrow_bans.set((!bans.is_empty()).into());
        Ok(())
    }

    fn end_of_first_unbans(&self, count: usize) -> Result<Uptime> {
        if count == 0 {
            return Ok(Uptime::default());
        }
        let unbans =
            self.in_trie(Uptime::default(), |_| true)?.into_iter().filter(|ban| ban.is_lifted);
        let mut ends: Vec<_> = unbans.map(|unban| unban.end).collect();
        ends.sort_unstable();
        Ok(ends.into_iter().take(count).next_back().unwrap_or_default())
    }

    /// Writes the entries of `prefixes` again, and gives the census after that.
    fn retain(
        &mut self,
        mut prefixes: Vec<Prefix>,
        census: Census,
        now: Uptime,
        is_kept: impl Fn(&Ban) -> bool,
    ) -> Result<Census> {
        prefixes.sort_unstable();
        prefixes.dedup();
        let mut writes = Writes::onto(census);
        for prefix in prefixes {
            let pages = self.trie.pages(prefix)?;
            let mut held = self.unpack_all(prefix, &pages, now)?;
            held.retain(&is_kept);
            writes.replace(prefix, &pages, self.pack(prefix, &held)?);
        }
        writes.make(&self.trie)?;
        Ok(writes.census)
    }
}
