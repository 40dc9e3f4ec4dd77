//! How an interface stands with its cluster.

use serde::Serialize;

use crate::{attachment::State, kernel::now, plan::sync::SILENCE};

#[derive(Clone, Copy, Serialize)]
pub struct ClusterReport {
    /// False once `serve` has died or lost Redis, and each limit is local again.
    pub in_sync: bool,
    pub peers: u64,
    pub differing_peers: u64,
    pub seconds_since_sync: Option<f64>,
}

impl ClusterReport {
    /// Nothing, outside a cluster.
    pub fn of(state: &State) -> Option<Self> {
        let words = &state.control().cluster;
        let synced_at = words.synced_at.get();
        let age = (synced_at != 0).then(|| now().saturating_sub(synced_at));
        let in_sync = age.is_some_and(|age| age < SILENCE.as_nanos() as u64);
        (words.node.get() != 0).then(|| Self {
            in_sync,
            peers: if in_sync { words.peers.get() } else { 0 },
            differing_peers: if in_sync { words.differing_peers.get() } else { 0 },
            seconds_since_sync: age.map(|age| (age / 1_000_000) as f64 / 1000.0),
        })
    }
}
