//! Bans as nodes tell each other of them. This touches neither Redis nor the kernel nor a clock.
//!
//! A node publishes the latest ban or unban of each prefix and owner, and takes from its peers
//! those that are later. All of it is read from the kernel, so `serve` has nothing to lose.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    ban::{Ban, BanOwner, Origin},
    covers::Covers,
    label::BanReason,
    merge,
    time::{Date, Moment, Uptime},
};
use crate::{digest::digest, policy::Prefix};

/// A date that is further ahead than this could never be outbid.
const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

/// Those that have an owner, a reason and a scope in common. Part of the format of Redis.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SharedGroup {
    pub owner: BanOwner,
    pub reason: Option<BanReason>,
    pub bans: Vec<SharedBan>,
    #[serde(skip)]
    pub covers: Covers,
}

/// Narrow bans go in a second list, which an earlier release does not read.
pub fn encode(groups: &[SharedGroup]) -> postcard::Result<Vec<u8>> {
    let (wide, narrow): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| group.covers.is_everything());
    let narrow: Vec<_> = narrow.into_iter().map(|group| (&group.covers, group)).collect();
    postcard::to_stdvec(&(wide, narrow))
}

pub fn decode(bytes: &[u8]) -> postcard::Result<Vec<SharedGroup>> {
    let (mut groups, rest) = postcard::take_from_bytes::<Vec<_>>(bytes)?;
    if !rest.is_empty() {
        let narrow: Vec<(Covers, SharedGroup)> = postcard::from_bytes(rest)?;
        groups.extend(narrow.into_iter().map(|(covers, group)| SharedGroup { covers, ..group }));
    }
    Ok(groups)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedBan {
    pub prefix: Prefix,
    /// When it was made, and a number that breaks ties.
    pub stamp: (u64, u64),
    pub is_ban: bool,
    /// On the clock of the node that publishes it.
    pub end: u64,
}

/// One instant, on a peer's clock and on this node's.
#[derive(Clone, Copy)]
pub struct Clocks {
    pub theirs: Uptime,
    pub ours: Uptime,
}

/// What one node has to say.
#[derive(Default)]
pub struct Ledger {
    /// In the order of their subjects.
    latest: Vec<Ban>,
    /// Equal on two nodes that say the same.
    pub digest: u64,
    /// When the end of a shortened ban next brings an unban to light.
    pub changes_at: Option<Uptime>,
}

impl Ledger {
    /// From all the bans and unbans that have not ended.
    pub fn of(mut bans: Vec<Ban>) -> Self {
        bans.retain(Ban::is_passed_on);
        bans.sort_by(|a, b| a.subject().cmp(&b.subject()));
        let mut ledger = Self::default();
        for held in bans.chunk_by(|a, b| a.subject() == b.subject()) {
            let Some(ban) = merge::latest(held, &held[0]) else { continue };
            if held.iter().any(|other| other.is_lifted && other.end > ban.end) {
                ledger.changes_at = Some(ban.end.min(ledger.changes_at.unwrap_or(Uptime::NEVER)));
            }
            let address = ban.prefix.first();
            let length = ban.prefix.length();
            let terms = (address, length, &ban.owner, ban.made.0, ban.is_lifted);
            ledger.digest ^= match &ban.covers {
                Covers::Everything => digest(&terms),
                narrow => digest(&(terms, narrow)),
            };
            ledger.latest.push(ban);
        }
        ledger
    }

    pub fn groups(&self) -> Vec<SharedGroup> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for ban in &self.latest {
            groups.entry((&ban.owner, &ban.reason, &ban.covers)).or_default().push(SharedBan {
                prefix: ban.prefix,
                stamp: (ban.made.0, if ban.is_lifted { 2 } else { 0 }),
                is_ban: !ban.is_lifted,
                end: ban.end.0,
            });
        }
        let each = groups.into_iter().map(|((owner, reason, covers), bans)| SharedGroup {
            owner: owner.clone(),
            reason: reason.clone(),
            bans,
            covers: covers.clone(),
        });
        each.collect()
    }

    /// What a peer says that is later than what this node does, and how many of its bans were
    /// skipped for an impossible date.
    pub fn news(&self, theirs: Vec<SharedGroup>, clocks: Clocks, now: Moment) -> (Vec<Ban>, usize) {
        let mut news = Vec::new();
        let mut skipped = 0;
        for SharedGroup { owner, reason, bans, covers } in theirs {
            for shared in bans {
                let end = clocks.ours.after(clocks.theirs.until(Uptime(shared.end)));
                let longest = now.uptime.after((!shared.is_ban).then_some(merge::LONGEST_UNBAN));
                let ban = Ban {
                    prefix: shared.prefix,
                    owner: owner.clone(),
                    covers: covers.clone(),
                    ttl: None,
                    reason: reason.clone(),
                    made: Date(shared.stamp.0),
                    end: end.min(longest),
                    is_lifted: !shared.is_ban,
                    origin: Origin::Cluster,
                };
                if ban.made > now.date.after(CENTURY) {
                    skipped += 1;
                } else if ban.end > now.uptime.max(clocks.ours) && self.is_news(&ban) {
                    news.push(ban);
                }
            }
        }
        (news, skipped)
    }

    fn is_news(&self, ban: &Ban) -> bool {
        let found = self.latest.binary_search_by(|own| own.subject().cmp(&ban.subject()));
        found.ok().is_none_or(|index| ban.supersedes(&self.latest[index]))
    }
}

#[test]
fn format_1_never_changes() {
    let ban = SharedBan { prefix: "::/0".parse().unwrap(), stamp: (1, 2), is_ban: true, end: 3 };
    let owner = BanOwner::Named("a".parse().unwrap());
    let group = SharedGroup {
        owner,
        reason: "b".parse().ok(),
        bans: vec![ban],
        covers: Covers::Everything,
    };
    let bytes = b"\x02\x01a\x01\x01b\x01\x04::/0\x01\x02\x01\x03";
    assert_eq!(postcard::to_stdvec(&group).unwrap(), bytes);

    let narrow = SharedGroup { covers: Covers::Rule("c".parse().unwrap()), ..group.clone() };
    let groups = [group, narrow];
    let both = [b"\x01", &bytes[..], b"\x01\x02\x01c", bytes].concat();
    assert_eq!((encode(&groups).unwrap(), decode(&both).unwrap()), (both.clone(), groups.to_vec()));
    assert_eq!(postcard::from_bytes::<Vec<SharedGroup>>(&both).unwrap(), groups[..1]);
}
