//! Keeps the bans of all nodes the same. Every node holds a record for each prefix and owner, and
//! the latest one stands. This touches neither Redis nor the kernel nor a clock.

mod earlier_nodes;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use self::earlier_nodes::may_have_lost_its_owner;
use super::batch::{BanGroup, BanRecord, Id, NodeId, PeerBans, Stamp, digest};
use crate::{
    bans::{ActiveBan, BanOwner, BanReason, MAX_BANS, MAX_COPIED_BANS},
    policy::Prefix,
};

const DAY_NANOSECONDS: u64 = 86_400 * 1_000_000_000;

/// How long an unban is remembered. A node that was away for longer brings the ban back.
const LIFTED_NANOSECONDS: u64 = DAY_NANOSECONDS;

/// A stamp that is further ahead of the date than this could never be outbid: about a century.
const STAMPS_AHEAD: u64 = 36_500 * (DAY_NANOSECONDS / 1000);

/// Bans and unbans: by hand, and automatic.
const ROOM: [usize; 2] = [2 * MAX_BANS, MAX_COPIED_BANS];

/// Stamps a record that only repeats what some node once said, so that the original wins a tie.
const NO_NODE: NodeId = 0;

/// Two nodes' copies of one ban end within this of each other.
const SAME_END_NANOSECONDS: u64 = 5_000_000_000;

/// The kernel's clock in nanoseconds, and the date in microseconds.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: u64,
    pub date: u64,
}

#[derive(Clone, Debug)]
pub struct OwnedRecord {
    pub record: BanRecord,
    pub owner: BanOwner,
    reason: Option<BanReason>,
}

impl OwnedRecord {
    /// What it asks of the kernel.
    pub fn as_ban(&self) -> ActiveBan {
        let BanRecord { prefix, stamp, is_ban, until } = self.record;
        let ban = ActiveBan::new(prefix, self.owner.clone(), if is_ban { until } else { 0 });
        ActiveBan {
            date: stamp.0.max(1),
            reason: self.reason.clone(),
            is_from_cluster: true,
            ..ban
        }
    }

    fn key(&self) -> Key {
        (self.record.prefix, self.owner.clone())
    }
}

type Key = (Prefix, BanOwner);

#[derive(Default)]
pub struct BanRecords {
    records: BTreeMap<Key, OwnedRecord>,
    counts: [usize; 2],
    /// Where a ban ends before the record that it replaced: when that one would have.
    cut_short: HashMap<Key, u64>,
    /// Each ban in the kernel when it was last looked at, once it has been.
    seen: Option<HashMap<Key, ActiveBan>>,
    /// The date at which the kernel was first looked at.
    joined: u64,
    /// Equal on two nodes that hold the same records.
    pub digest: Id,
}

impl BanRecords {
    pub fn by_owner(&self) -> Vec<BanGroup> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for OwnedRecord { record, owner, reason } in self.records.values() {
            groups.entry((owner, reason)).or_default().push(*record);
        }
        let groups = groups.into_iter().map(|((owner, reason), records)| BanGroup {
            owner: owner.clone(),
            reason: reason.clone(),
            records,
        });
        groups.collect()
    }

    /// Makes a record of each ban that was added, changed or lifted in the kernel since the last call.
    pub fn observe(&mut self, stored: Vec<ActiveBan>, node: NodeId, Moment { now, date }: Moment) {
        let (mut active, mut lifted) = (HashMap::<Key, ActiveBan>::default(), HashSet::default());
        // Other nodes could not end a trial's bans with it.
        for ban in stored.into_iter().filter(|ban| !ban.is_on_trial) {
            let key = (ban.prefix, ban.owner.clone());
            if ban.until == 0 {
                lifted.insert(key);
            } else if ban.until > now && active.get(&key).is_none_or(|its| its.until < ban.until) {
                active.insert(key, ban);
            }
        }
        let earlier = self.seen.take();
        if earlier.is_none() {
            self.joined = date;
        }
        let mut note = |ban: &ActiveBan, is_ban, until| {
            let stamp = match (&earlier, ban.date) {
                // Its age is not known, so it gives way to anything that the cluster has said.
                (None, 0) => (0, node),
                (None, made) => (made, NO_NODE),
                (Some(_), made) => {
                    let time = if is_ban && made != 0 { made } else { date };
                    (time.max(self.latest(ban.prefix).0 + 1), node)
                }
            };
            let record = BanRecord { prefix: ban.prefix, stamp, is_ban, until };
            let (owner, reason) = (ban.owner.clone(), ban.reason.clone().filter(|_| is_ban));
            let record = OwnedRecord { record, owner, reason };
            // The end of one copy of an automatic ban says nothing about the others.
            let is_known = self.records.get(&record.key()).is_some_and(|its| {
                ban.is_automatic() && is_ban && its.record.is_ban && its.record.until >= until
            });
            if !is_known && self.has_room_for(&record, 0) {
                self.insert(record);
            }
        };
        for (key, ban) in &active {
            let is_new = match &earlier {
                Some(seen) => seen.get(key).is_none_or(|its| {
                    (its.until, its.date, &its.reason) != (ban.until, ban.date, &ban.reason)
                }),
                None => !may_have_lost_its_owner(ban),
            };
            if is_new {
                note(ban, true, ban.until);
            }
        }
        for (key, ban) in earlier.iter().flatten() {
            let is_evicted = ban.is_evictable && !lifted.contains(key);
            if ban.until > now && !active.contains_key(key) && !is_evicted {
                note(ban, false, ban.until.min(now + LIFTED_NANOSECONDS));
            }
        }
        self.seen = Some(active);
    }

    /// A peer's records that are newer than this node's, with their ends moved to this node's clock,
    /// and how many it skipped as impossible. The peer's clock showed `then` at `moment`.
    pub fn news(&self, theirs: PeerBans, then: u64, moment: Moment) -> (Vec<OwnedRecord>, usize) {
        let groups = match theirs {
            PeerBans::ByOwner(groups) => groups,
            PeerBans::ByPrefix(records) => self.with_owners(records),
        };
        let (mut news, mut skipped) = (Vec::new(), 0);
        for BanGroup { owner, reason, records } in groups {
            for record in records.into_iter().filter(|record| record.until > then) {
                let until = match (record.is_ban, record.until) {
                    (true, u64::MAX) => u64::MAX,
                    (true, until) => moment.now.saturating_add(until - then),
                    (false, until) => moment.now + (until - then).min(LIFTED_NANOSECONDS),
                };
                let (owner, reason) = (owner.clone(), reason.clone());
                let record = OwnedRecord { record: BanRecord { until, ..record }, owner, reason };
                if record.record.stamp.0 > moment.date + STAMPS_AHEAD {
                    skipped += 1;
                } else if self.is_later(&record) {
                    news.push(record);
                }
            }
        }
        (self.still_news(news), skipped)
    }

    /// The latest for each prefix and owner, of those that are later than this node's and have room.
    pub fn still_news(&self, mut news: Vec<OwnedRecord>) -> Vec<OwnedRecord> {
        news.sort_by_cached_key(|its| (its.key(), std::cmp::Reverse(its.record.stamp)));
        news.dedup_by_key(|its| its.key());
        let mut taken = [0; 2];
        news.retain(|record| {
            let taken = &mut taken[kind(&record.owner)];
            let is_kept = self.is_later(record) && self.has_room_for(record, *taken);
            *taken += usize::from(is_kept && !self.records.contains_key(&record.key()));
            is_kept
        });
        news
    }

    /// Whether `news` only tells this node of a ban that it had when it joined.
    pub fn is_in_kernel(&self, news: &OwnedRecord) -> bool {
        let (key, BanRecord { stamp, is_ban, until, .. }) = (news.key(), news.record);
        let Some(ban) = self.seen.as_ref().and_then(|seen| seen.get(&key)) else { return false };
        let is_the_same = match ban.date {
            0 => {
                ban.is_automatic()
                    && self.records.get(&key).is_some_and(|own| own.record.stamp.0 == 0)
            }
            made => made == stamp.0,
        };
        is_ban && is_the_same && lasts_as_long(ban.until, until)
    }

    /// Notes what was done to the kernel on the cluster's word, so that it is not taken for news.
    pub fn expect(&mut self, applied: &[ActiveBan]) {
        let Some(seen) = &mut self.seen else { return };
        for ban in applied {
            let key = (ban.prefix, ban.owner.clone());
            _ = if ban.until == 0 { seen.remove(&key) } else { seen.insert(key, ban.clone()) };
        }
    }

    pub fn insert(&mut self, record: OwnedRecord) {
        let kind = kind(&record.owner);
        self.digest ^= mark(&record);
        let (key, BanRecord { is_ban, until, .. }) = (record.key(), record.record);
        let Some(replaced) = self.records.insert(key.clone(), record) else {
            return self.counts[kind] += 1;
        };
        self.digest ^= mark(&replaced);
        let earlier_end = self.cut_short.remove(&key).or(is_ban.then_some(replaced.record.until));
        if let Some(end) = earlier_end.filter(|end| !lasts_as_long(until, *end)) {
            self.cut_short.insert(key, end);
        }
    }

    /// A ban that cut another short becomes an unban, as a node that was away may still have that.
    pub fn forget_ended(&mut self, now: u64) {
        let ended: Vec<_> = self.records.extract_if(.., |_, its| its.record.until <= now).collect();
        for (key, ended) in ended {
            self.digest ^= mark(&ended);
            self.counts[kind(&ended.owner)] -= 1;
            if let Some(end) = self.cut_short.remove(&key).filter(|end| *end > now) {
                let until = end.min(now + LIFTED_NANOSECONDS);
                // Under the id of a node that knows no owners, it would lift every owner's ban.
                let stamp = (ended.record.stamp.0 + 1, NO_NODE);
                let record = BanRecord { stamp, is_ban: false, until, ..ended.record };
                self.insert(OwnedRecord { record, reason: None, ..ended });
            }
        }
    }

    fn of(&self, prefix: Prefix) -> impl Iterator<Item = &OwnedRecord> {
        let from_first = self.records.range((prefix, BanOwner::Anonymous)..).map(|(_, its)| its);
        from_first.take_while(move |its| its.record.prefix == prefix)
    }

    fn latest(&self, prefix: Prefix) -> Stamp {
        self.of(prefix).map(|its| its.record.stamp).max().unwrap_or_default()
    }

    fn is_later(&self, record: &OwnedRecord) -> bool {
        self.records.get(&record.key()).is_none_or(|own| own.record.stamp < record.record.stamp)
    }

    fn has_room_for(&self, record: &OwnedRecord, taken: usize) -> bool {
        let kind = kind(&record.owner);
        self.counts[kind] + taken < ROOM[kind] || self.records.contains_key(&record.key())
    }
}

fn lasts_as_long(end: u64, other: u64) -> bool {
    end.saturating_add(SAME_END_NANOSECONDS) >= other
}

fn kind(owner: &BanOwner) -> usize {
    usize::from(*owner == BanOwner::Automatic)
}

fn mark(OwnedRecord { record, owner, .. }: &OwnedRecord) -> Id {
    digest(&(record.prefix.first(), record.prefix.length(), owner, record.stamp))
}

#[test]
fn a_ban_that_was_shortened_does_not_come_back_with_a_node_that_was_away() {
    const MINUTE: u64 = 60_000_000_000;
    let at = |minutes| Moment { now: minutes * MINUTE, date: minutes * MINUTE / 1000 };
    let ban = |made, until| {
        let ban = ActiveBan::new("10.0.0.1".parse().unwrap(), BanOwner::Anonymous, until);
        vec![ActiveBan { date: at(made).date, ..ban }]
    };
    let mut away = BanRecords::default();
    away.observe(ban(1, u64::MAX), 4, at(5));
    let news = |to: &BanRecords, from: &BanRecords| -> Vec<_> {
        let (news, _) = to.news(PeerBans::ByOwner(from.by_owner()), at(5).now, at(5));
        news.iter().map(|its| its.as_ban().until).collect()
    };
    for left_in_kernel in [ban(2, 3 * MINUTE), Vec::new()] {
        let mut stayed = BanRecords::default();
        stayed.observe(ban(1, u64::MAX), 2, at(1));
        stayed.observe(ban(2, 3 * MINUTE), 2, at(2));
        stayed.observe(left_in_kernel, 2, at(2));
        stayed.forget_ended(at(4).now);
        assert_eq!((news(&stayed, &away), news(&away, &stayed)), (vec![], vec![0]));
        assert_eq!(stayed.by_prefix()[0].stamp.1, NO_NODE);
        stayed.forget_ended(at(5).now + DAY_NANOSECONDS);
        assert!(stayed.by_owner().is_empty());
    }
}
