//! Translates to and from the releases whose bans have no owners.

use std::collections::BTreeMap;

use super::{BanRecords, OwnedRecord, lasts_as_long};
use crate::{
    bans::{ActiveBan, BanOwner},
    cluster::batch::{BanGroup, BanRecord, knows_owners},
};

/// Half of the one room that a node without owners has for every ban that it is given.
const MOST_FOR_EARLIER_NODES: usize = 32_768;

impl BanRecords {
    /// For a node that knows no owners: each prefix's longest ban, under a stamp that none outbids.
    pub fn by_prefix(&self) -> Vec<BanRecord> {
        let all: Vec<_> = self.records.values().collect();
        let (mut merged, mut automatic) = (Vec::new(), Vec::new());
        for same in all.chunk_by(|a, b| a.record.prefix == b.record.prefix) {
            let records = || same.iter().map(|its| its.record);
            let longest = records().max_by_key(|its| (its.is_ban, its.until));
            let latest = records().map(|its| its.stamp).max().unwrap_or_default();
            let record = longest.map(|longest| match longest.stamp == latest {
                true => longest,
                // The latest may be that node's own, which would be no news to it. In place of a
                // node stands an even number, which rises when an older ban becomes known.
                false => BanRecord { stamp: (latest.0 + 1, 2 * same.len() as u64), ..longest },
            });
            match same {
                [only] if only.owner == BanOwner::Automatic && only.record.is_ban => &mut automatic,
                _ => &mut merged,
            }
            .extend(record);
        }
        // The oldest, so that the choice stays the same while a storm adds more.
        automatic.sort_unstable_by_key(|record| record.stamp);
        automatic.truncate(MOST_FOR_EARLIER_NODES);
        merged.append(&mut automatic);
        merged
    }

    /// The kernel's copies of bans that `news` now names the owners of, to be lifted.
    pub fn superseded_by(&self, news: &[OwnedRecord]) -> Vec<ActiveBan> {
        let mut copies = Vec::new();
        for same in news.chunk_by(|a, b| a.record.prefix == b.record.prefix) {
            let key = (same[0].record.prefix, BanOwner::Anonymous);
            if same[0].owner != key.1 && !self.records.contains_key(&key) {
                let copy = self.seen.as_ref().and_then(|seen| seen.get(&key));
                let is_accounted_for = |copy: &&ActiveBan| {
                    let mut records = same.iter().map(|its| its.record);
                    may_have_lost_its_owner(copy)
                        && records.any(|its| {
                            its.stamp.0 < self.joined
                                || (its.is_ban && lasts_as_long(its.until, copy.until))
                        })
                };
                copies.extend(copy.filter(is_accounted_for).map(ActiveBan::lifted));
            }
        }
        copies
    }

    /// A node that knows no owners bans in no name, and its unban lifts every owner's ban.
    pub(super) fn with_owners(&self, records: Vec<BanRecord>) -> Vec<BanGroup> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        // The rest are copies of later nodes' records, which those publish with their owners.
        for record in records.into_iter().filter(|record| !knows_owners(record.stamp.1)) {
            let mut owners = self.of(record.prefix).map(|its| &its.owner).peekable();
            // What it held before it joined may be such a copy too.
            if record.stamp.0 != 0 || owners.peek().is_none() {
                for owner in owners.filter(|_| !record.is_ban).chain([&BanOwner::Anonymous]) {
                    groups.entry(owner).or_default().push(record);
                }
            }
        }
        let groups = groups.into_iter();
        groups
            .map(|(owner, records)| BanGroup { owner: owner.clone(), reason: None, records })
            .collect()
    }
}

/// An earlier release stores every ban from the cluster like this, whoever owns it.
pub(super) fn may_have_lost_its_owner(ban: &ActiveBan) -> bool {
    ban.is_from_cluster && ban.owner == BanOwner::Anonymous && ban.date == 0
}
