//! The other nodes, and what is new in their batches.

use std::collections::BTreeMap;

use super::{
    SILENCE,
    batch::{Batch, Id, NodeId, Usage},
    seconds_between,
};

pub struct Peer {
    pub batch: Batch,
    heard_at: u64,
    /// When the batch would have been heard, had it come as fast as the fastest before it.
    pub made_at: u64,
}

#[derive(Default)]
pub struct Peers {
    live: BTreeMap<NodeId, Peer>,
    /// The time in each silent peer's last batch, which Redis goes on showing for a while.
    silent: BTreeMap<NodeId, u64>,
}

impl Peers {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&NodeId, &Peer)> {
        self.live.iter()
    }

    /// Drops those that have gone silent, and gives the age of the oldest news from the rest.
    pub fn staleness(&mut self, now: u64) -> f64 {
        let gone = self
            .live
            .extract_if(.., |_, peer| seconds_between(peer.heard_at, now) > SILENCE.as_secs_f64());
        self.silent.extend(gone.map(|(id, peer)| (id, peer.batch.time)));
        self.live.values().map(|peer| seconds_between(peer.made_at, now)).fold(0.0, f64::max)
    }

    /// Gives `visit` each limit's id with each usage of it, counted from the peer's last batch.
    /// A first batch counts for nothing, so nobody pays for an outage.
    pub fn hear(
        &mut self,
        batches: Vec<(NodeId, Batch)>,
        now: u64,
        mut visit: impl FnMut(Id, Usage),
    ) {
        self.silent.retain(|id, time| {
            batches.iter().any(|(peer, batch)| peer == id && batch.time == *time)
        });
        for (id, batch) in batches.into_iter().filter(|(id, _)| !self.silent.contains_key(id)) {
            let earlier = self.live.get(&id).map_or(&batch, |peer| &peer.batch);
            let is_news = batch.time > earlier.time;
            for (limit, usages) in &batch.usage {
                let before = earlier
                    .usage
                    .iter()
                    .find(|(listed, _)| listed == limit)
                    .map_or(&[][..], |(_, usages)| usages);
                let mut before = before.iter().peekable();
                for usage in usages {
                    while before.next_if(|then| then.bucket < usage.bucket).is_some() {}
                    // A count that fell has started again.
                    let then = before.peek().filter(|then| {
                        then.bucket == usage.bucket && then.consumed <= usage.consumed
                    });
                    let consumed = if is_news {
                        usage.consumed - then.map_or(0, |then| then.consumed)
                    } else {
                        0
                    };
                    visit(*limit, Usage { consumed, ..*usage });
                }
            }
            if is_news || !self.live.contains_key(&id) {
                let made_at = self.live.get(&id).map_or(now, |peer| {
                    // The thousandth is for clocks that run at different speeds.
                    let between = batch.time - peer.batch.time;
                    now.min(peer.made_at.saturating_add(between).saturating_add(between / 1000))
                });
                self.live.insert(id, Peer { batch, heard_at: now, made_at });
            }
        }
    }
}
