//! From the bans of one prefix to its entries in the trie, and back.

use anyhow::Result;
use bytemuck::Zeroable;
use limiter_common::layout::bans::{BanEntry, PLACES};

use super::{Bans, trie::Key};
use crate::{
    bans::{
        ban::{Ban, BanOwner, Origin},
        time::{Date, Uptime},
    },
    policy::Prefix,
};

/// How many of each kind there are. Each has a room of its own.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Census {
    pub by_hand: u64,
    pub automatic: u64,
    pub unbans: u64,
}

impl Census {
    /// Those that have ended count too.
    pub fn add(&mut self, page: &BanEntry) {
        self.for_each_in(page, |count| *count += 1);
    }

    pub fn remove(&mut self, page: &BanEntry) {
        self.for_each_in(page, |count| *count = count.saturating_sub(1));
    }

    fn for_each_in(&mut self, page: &BanEntry, change: fn(&mut u64)) {
        for place in used_places(page) {
            change(match page.tags[place] & BanEntry::AUTOMATIC {
                _ if is_lifted(page, place) => &mut self.unbans,
                0 => &mut self.by_hand,
                _ => &mut self.automatic,
            });
        }
    }
}

pub fn used_places(page: &BanEntry) -> impl Iterator<Item = usize> {
    (0..PLACES).filter(|place| page.ends[*place] != 0)
}

pub fn is_lifted(page: &BanEntry, place: usize) -> bool {
    page.longest.lifted >> place & 1 != 0
}

/// An entry that bans nothing.
pub fn blank(key: Key) -> BanEntry {
    let mut page = BanEntry::zeroed();
    page.longest.bits = key.bits;
    page
}

impl Bans {
    pub(super) fn pack(&mut self, prefix: Prefix, bans: &[Ban]) -> Result<Vec<BanEntry>> {
        let mut pages = vec![blank(Key::new(prefix, 0)); bans.len().div_ceil(PLACES)];
        for (index, ban) in bans.iter().enumerate() {
            if !ban.is_lifted && ban.covers.is_everything() {
                pages[0].longest.until = pages[0].longest.until.max(ban.end.0);
            }
            let has_next_page = index / PLACES + 1 < pages.len();
            let page = &mut pages[index / PLACES];
            let place = index % PLACES;
            page.longest.has_next_page = has_next_page.into();
            page.longest.lifted |= u8::from(ban.is_lifted) << place;
            page.ends[place] = ban.end.0;
            page.dates[place] = ban.made.0;
            page.tags[place] = self.labels.id_of((
                ban.owner.name().cloned(),
                ban.reason.clone(),
                ban.covers.clone(),
            ))? | (BanEntry::AUTOMATIC * u32::from(ban.is_automatic()))
                | (BanEntry::FROM_CLUSTER * u32::from(ban.origin == Origin::Cluster));
        }
        Ok(pages)
    }

    /// Adds to `bans` those of a page that have not ended.
    pub(super) fn unpack(
        &self,
        prefix: Prefix,
        page: &BanEntry,
        now: Uptime,
        bans: &mut Vec<Ban>,
    ) -> Result<()> {
        for place in used_places(page).filter(|place| page.ends[*place] > now.0) {
            let tag = page.tags[place];
            let Some((name, reason, covers)) = self.labels.get(tag & BanEntry::LABEL)? else {
                continue;
            };
            let owner = match name {
                Some(name) => BanOwner::Named(name),
                None if tag & BanEntry::AUTOMATIC != 0 => BanOwner::Automatic,
                None => BanOwner::Anonymous,
            };
            bans.push(Ban {
                prefix,
                owner,
                covers,
                ttl: None,
                reason,
                made: Date(page.dates[place]),
                end: Uptime(page.ends[place]),
                is_lifted: is_lifted(page, place),
                origin: if tag & BanEntry::FROM_CLUSTER != 0 {
                    Origin::Cluster
                } else {
                    Origin::Local
                },
            });
        }
        Ok(())
    }

    pub(super) fn unpack_all(
        &self,
        prefix: Prefix,
        pages: &[BanEntry],
        now: Uptime,
    ) -> Result<Vec<Ban>> {
        let mut bans = Vec::new();
        pages.iter().try_for_each(|page| self.unpack(prefix, page, now, &mut bans))?;
        Ok(bans)
    }
}
