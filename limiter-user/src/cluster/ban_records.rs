//! Keeps the bans of all nodes the same. Every node holds every record, and the latest one stands.

use std::collections::BTreeMap;

use limiter_common::layout::bans::FOREVER;

use super::batch::{BanRecord, Id, NodeId, digest};
use crate::{
    kernel::{ActiveBan, MAX_BANS},
    policy::Prefix,
};

/// How long an unban is remembered. A node that was away for longer brings the ban back.
const LIFTED_NANOSECONDS: u64 = 86_400 * 1_000_000_000;

const MOST_RECORDS: usize = 2 * MAX_BANS;

#[derive(Default)]
pub struct BanRecords {
    by_prefix: BTreeMap<Prefix, BanRecord>,
    latest_stamp: u64,
    /// The end of each ban in the kernel when it was last looked at, once it has been.
    active: Option<BTreeMap<Prefix, u64>>,
    /// Equal on two nodes that hold the same records.
    pub digest: Id,
}

impl BanRecords {
    pub fn all(&self) -> Vec<BanRecord> {
        self.by_prefix.values().copied().collect()
    }

    /// Makes a record of each ban that was added, changed or lifted in the kernel since the last call.
    pub fn observe(&mut self, bans: &[ActiveBan], node: NodeId, now: u64) {
        let active: BTreeMap<_, _> = bans.iter().map(|ban| (ban.prefix, ban.until)).collect();
        // Bans from before this node joined give way to anything that the cluster has said.
        let stamp = (self.active.as_ref().map_or(0, |_| self.latest_stamp + 1), node);
        let earlier = self.active.take().unwrap_or_default();
        for (&prefix, &until) in
            active.iter().filter(|(prefix, until)| earlier.get(prefix) != Some(until))
        {
            self.insert(BanRecord { prefix, stamp, is_ban: true, until });
        }
        for (&prefix, &until) in
            earlier.iter().filter(|(prefix, until)| **until > now && !active.contains_key(prefix))
        {
            self.insert(BanRecord {
                prefix,
                stamp,
                is_ban: false,
                until: until.min(now + LIFTED_NANOSECONDS),
            });
        }
        self.active = Some(active);
    }

    /// Those of a peer's records that are newer than this node's, with their ends moved to this
    /// node's clock. The peer's clock showed `then` when this one showed `now`.
    pub fn news(&self, theirs: Vec<BanRecord>, then: u64, now: u64) -> Vec<BanRecord> {
        let is_later = |record: &BanRecord| match self.by_prefix.get(&record.prefix) {
            Some(own) => own.stamp < record.stamp,
            None => self.by_prefix.len() < MOST_RECORDS,
        };
        let translated = |record: BanRecord| match record.until {
            FOREVER => record,
            until => BanRecord { until: now.saturating_add(until - then), ..record },
        };
        theirs
            .into_iter()
            .filter(|record| record.until > then && is_later(record))
            .map(translated)
            .collect()
    }

    /// Takes on a peer's record, and notes whether the kernel was changed to match.
    pub fn adopt(&mut self, record: BanRecord, is_applied: bool) {
        self.insert(record);
        match (self.active.as_mut().filter(|_| is_applied), record.is_ban) {
            (Some(active), true) => _ = active.insert(record.prefix, record.until),
            (Some(active), false) => _ = active.remove(&record.prefix),
            (None, _) => {}
        }
    }

    pub fn forget_ended(&mut self, now: u64) {
        for (_, ended) in self.by_prefix.extract_if(.., |_, record| record.until <= now) {
            self.digest ^= mark(&ended);
        }
    }

    fn insert(&mut self, record: BanRecord) {
        self.latest_stamp = self.latest_stamp.max(record.stamp.0);
        self.digest ^=
            mark(&record) ^ self.by_prefix.insert(record.prefix, record).as_ref().map_or(0, mark);
    }
}

fn mark(record: &BanRecord) -> Id {
    digest(&(record.prefix, record.stamp))
}
