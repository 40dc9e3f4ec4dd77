//! One node's part in sharing buckets. It touches neither Redis nor a clock, so it can be simulated.

use std::num::NonZero;

use foldhash::HashMap;
use lru::LruCache;

use super::{
    SILENCE,
    allowance::{Allowance, Spending},
    batch::{Batch, Id, NodeId, Usage},
    buckets::{Buckets, Place, SharedLimit},
    peers::Peers,
    seconds_between,
};
use crate::plan::View;

/// The buckets that one node lists, which bounds its traffic to Redis.
const MOST_LISTED: usize = 20_000;
/// Those that it follows for the whole cluster.
const MOST_SHARED: usize = 200_000;
/// Those that were reported and may turn out to be busy.
const MOST_CANDIDATES: NonZero<usize> = NonZero::new(200_000).unwrap();

/// A bucket stays listed for this many seconds after its last packet, so that a slow peer sees it.
const LINGER: f64 = 2.0;

/// A bucket in this node's table.
struct Local {
    place: Place,
    /// Its slot's count at `read_at`.
    counted: u64,
    read_at: u64,
    /// Fills with what it consumes, and leaks at an even share of the rate.
    level: f64,
    is_busy: bool,
    /// What the batch says.
    listed: u64,
    moved_at: u64,
}

impl Local {
    /// Gives what it has consumed since it was last read.
    fn update(&mut self, counted: u64, limit: &SharedLimit, nodes: usize, now: u64) -> u64 {
        let consumed = counted.saturating_sub(std::mem::replace(&mut self.counted, counted));
        let leaked = limit.rate / nodes as f64
            * seconds_between(std::mem::replace(&mut self.read_at, now), now);
        let left = (self.level - leaked).clamp(0.0, limit.capacity);
        self.level = left + consumed as f64;
        self.is_busy = left > 0.0;
        consumed
    }
}

/// A bucket that is busy on some node.
struct Shared {
    limit: usize,
    allowance: Allowance,
    spent: Spending,
    busy_at: u64,
    local: Option<Local>,
}

pub struct Node {
    buckets: Buckets,
    candidates: LruCache<Id, Local>,
    shared: HashMap<Id, Shared>,
    pub(super) peers: Peers,
    settled_at: u64,
}

impl Node {
    pub fn new(view: View) -> Self {
        Self {
            buckets: Buckets::new(view),
            candidates: LruCache::sparse(MOST_CANDIDATES),
            shared: HashMap::default(),
            peers: Peers::default(),
            settled_at: 0,
        }
    }

    /// What this node's busy buckets have consumed.
    pub fn report(&mut self, view: View, now: u64) -> Batch {
        if seconds_between(self.settled_at, now) > SILENCE.as_secs_f64() {
            self.shared.clear();
        }
        let nodes = self.peers.iter().len() + 1;
        for (id, place) in self.buckets.reported(view) {
            self.sight(view, id, place, nodes, now);
        }
        let mut usage: Vec<_> =
            self.buckets.limits.iter().map(|limit| (limit.id, Vec::new())).collect();
        let mut room = MOST_LISTED;
        for (&bucket, shared) in &mut self.shared {
            let Some(local) = &mut shared.local else { continue };
            let Some(counted) = self.buckets.consumed(view, &local.place) else {
                shared.local = None;
                continue;
            };
            if local.read_at != now {
                let consumed =
                    local.update(counted, &self.buckets.limits[shared.limit], nodes, now);
                shared.spent.own += consumed as f64;
                local.listed += consumed;
                local.moved_at = if consumed == 0 { local.moved_at } else { now };
            }
            shared.busy_at = if local.is_busy { now } else { shared.busy_at };
            if seconds_between(local.moved_at, now) < LINGER && room > 0 {
                usage[shared.limit].1.push(Usage {
                    bucket,
                    consumed: local.listed,
                    is_busy: local.is_busy,
                });
                shared.spent.nodes = 1;
                room -= 1;
            } else {
                local.listed = 0;
            }
        }
        usage.retain(|(_, usages)| !usages.is_empty());
        usage.iter_mut().for_each(|(_, usages)| usages.sort_unstable_by_key(|usage| usage.bucket));
        Batch { time: now, usage, ..Batch::default() }
    }

    /// Charges this node's buckets with what the others have admitted.
    pub fn settle(&mut self, view: View, batches: Vec<(NodeId, Batch)>, now: u64) {
        let elapsed = seconds_between(self.settled_at, now);
        let staleness = self.peers.staleness(now);
        self.settled_at = now;
        let limits = &self.buckets.limits;
        let shared = &mut self.shared;
        self.peers.hear(batches, now, |limit, usage| {
            if usage.is_busy
                && shared.len() < MOST_SHARED
                && !shared.contains_key(&usage.bucket)
                && let Some(limit) = limits.iter().position(|own| own.id == limit)
            {
                shared.insert(usage.bucket, Shared::new(limit, now));
            }
            if let Some(shared) = shared.get_mut(&usage.bucket) {
                shared.spent.others += usage.consumed as f64;
                shared.spent.nodes += 1;
                shared.busy_at = if usage.is_busy { now } else { shared.busy_at };
            }
        });
        self.shared.retain(|_, shared| {
            let limit = &limits[shared.limit];
            shared.allowance.advance(
                limit,
                elapsed,
                staleness.max(elapsed.min(SILENCE.as_secs_f64())),
                std::mem::take(&mut shared.spent),
            );
            shared.charge(&self.buckets, view, now);
            seconds_between(shared.busy_at, now) < LINGER || !shared.allowance.is_at_rest(limit)
        });
    }

    /// Goes by the last news for a round whose exchange failed, unless that is too old.
    /// Gives whether it was not.
    pub fn miss(&self, view: View, now: u64) -> bool {
        let is_recent = seconds_between(self.settled_at, now) < SILENCE.as_secs_f64();
        for shared in
            self.shared.values().filter(|shared| is_recent && shared.allowance.is_rationed())
        {
            shared.charge(&self.buckets, view, now);
        }
        is_recent
    }

    fn sight(&mut self, view: View, id: Id, place: Place, nodes: usize, now: u64) -> Option<()> {
        let is_followed = self.shared.get(&id).map(|shared| shared.local.is_some());
        if is_followed == Some(true) {
            return None;
        }
        let limit = &self.buckets.limits[place.limit];
        let counted = self.buckets.consumed(view, &place)?;
        let debt = self.buckets.debt(view, &place, now)?;
        let fresh = Local {
            place,
            counted,
            read_at: now,
            level: 0.0,
            is_busy: false,
            listed: 0,
            moved_at: now,
        };
        let mut local = self.candidates.pop(&id).unwrap_or(fresh);
        local.update(counted, limit, nodes, now);
        // Whoever is far in debt has shown in one sighting that it is busy.
        local.is_busy |= debt > limit.capacity / 2.0;
        local.level = local.level.max(debt);
        if is_followed.is_none() && (!local.is_busy || self.shared.len() >= MOST_SHARED) {
            self.candidates.push(id, local);
            return Some(());
        }
        // What it consumed before now matters only as far as that is still owed.
        let owed = debt.min(counted as f64);
        let shared = self.shared.entry(id).or_insert_with(|| Shared::new(place.limit, now));
        shared.spent.own += owed;
        shared.local = Some(Local { place, listed: owed as u64, moved_at: now, ..local });
        Some(())
    }
}

impl Shared {
    fn charge(&self, buckets: &Buckets, view: View, now: u64) {
        if let Some(local) = &self.local {
            buckets.lower(
                view,
                &local.place,
                self.allowance.local_balance(&buckets.limits[self.limit]),
                now,
            );
        }
    }

    fn new(limit: usize, now: u64) -> Self {
        Self {
            limit,
            allowance: Allowance::full(),
            spent: Spending::default(),
            busy_at: now,
            local: None,
        }
    }
}
