//! Keeps the bans of all nodes the same. Every node holds every ruling, and the latest one stands.

use std::collections::BTreeMap;

use limiter_common::bans::{FOREVER, MAX_BANS};

use super::batch::{Id, NodeId, Ruling, digest};
use crate::{kernel::StandingBan, policy::Prefix};

/// A node that was away for longer than this brings a lifted ban back.
const LIFTED_NANOSECONDS: u64 = 86_400 * 1_000_000_000;

const MOST_RULINGS: usize = 4 * MAX_BANS as usize;

#[derive(Default)]
pub struct Rulings {
    by_prefix: BTreeMap<Prefix, Ruling>,
    latest_stamp: u64,
    /// The end of each ban in the kernel when it was last looked at, once it has been.
    standing: Option<BTreeMap<Prefix, u64>>,
    /// Equal on two nodes that hold the same rulings.
    pub digest: Id,
}

impl Rulings {
    pub fn all(&self) -> Vec<Ruling> {
        self.by_prefix.values().copied().collect()
    }

    /// Rules on whatever has changed in the kernel.
    pub fn observe(&mut self, bans: &[StandingBan], node: NodeId, now: u64) {
        let standing: BTreeMap<_, _> = bans.iter().map(|ban| (ban.prefix, ban.until)).collect();
        // Bans from before this node joined give way to anything that the cluster has said.
        let stamp = (self.standing.as_ref().map_or(0, |_| self.latest_stamp + 1), node);
        let earlier = self.standing.take().unwrap_or_default();
        for (&prefix, &until) in
            standing.iter().filter(|(prefix, until)| earlier.get(prefix) != Some(until))
        {
            self.record(Ruling { prefix, stamp, is_ban: true, until });
        }
        for (&prefix, &until) in
            earlier.iter().filter(|(prefix, until)| **until > now && !standing.contains_key(prefix))
        {
            self.record(Ruling {
                prefix,
                stamp,
                is_ban: false,
                until: until.min(now + LIFTED_NANOSECONDS),
            });
        }
        self.standing = Some(standing);
    }

    /// Those of a peer's rulings that are news, on this node's clock. The peer's showed `then`.
    pub fn news(&self, theirs: Vec<Ruling>, then: u64, now: u64) -> Vec<Ruling> {
        let is_later = |ruling: &Ruling| match self.by_prefix.get(&ruling.prefix) {
            Some(own) => own.stamp < ruling.stamp,
            None => self.by_prefix.len() < MOST_RULINGS,
        };
        let translated = |ruling: Ruling| match ruling.until {
            FOREVER => ruling,
            until => Ruling { until: now.saturating_add(until - then), ..ruling },
        };
        theirs
            .into_iter()
            .filter(|ruling| ruling.until > then && is_later(ruling))
            .map(translated)
            .collect()
    }

    /// Takes on a peer's ruling, and notes whether the kernel was changed to match.
    pub fn adopt(&mut self, ruling: Ruling, is_applied: bool) {
        self.record(ruling);
        match (self.standing.as_mut().filter(|_| is_applied), ruling.is_ban) {
            (Some(standing), true) => _ = standing.insert(ruling.prefix, ruling.until),
            (Some(standing), false) => _ = standing.remove(&ruling.prefix),
            (None, _) => {}
        }
    }

    pub fn forget_ended(&mut self, now: u64) {
        for (_, ended) in self.by_prefix.extract_if(.., |_, ruling| ruling.until <= now) {
            self.digest ^= mark(&ended);
        }
    }

    fn record(&mut self, ruling: Ruling) {
        self.latest_stamp = self.latest_stamp.max(ruling.stamp.0);
        self.digest ^=
            mark(&ruling) ^ self.by_prefix.insert(ruling.prefix, ruling).as_ref().map_or(0, mark);
    }
}

fn mark(ruling: &Ruling) -> Id {
    digest(&(ruling.prefix, ruling.stamp))
}
