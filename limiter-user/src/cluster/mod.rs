//! One limit across many machines. docs/cluster.md gives the method and its bounds.
//!
//! Each node keeps enforcing in its own kernel. Redis only carries each node's latest [`Batch`].
//!
//! A source is *busy* on a node when it sends more than R ÷ N there, and only busy sources are
//! published. A batch holds running totals, so one that is read twice counts once. Bans have a
//! thread and a connection of their own, so that no number of them delays the exchange of limits.

mod allowance;
mod ban_sync;
mod batch;
mod buckets;
mod connection;
mod journal;
mod member;
mod node;
mod peers;
mod store;

pub use ban_sync::BanSync;
pub use batch::{Batch, NodeId};
pub use connection::Server;
pub use member::Member;
pub use node::Node;
pub use store::ClusterName;

pub use crate::plan::sync::{PERIOD, SILENCE};

fn seconds_between(earlier: u64, later: u64) -> f64 {
    later.saturating_sub(earlier) as f64 / 1e9
}
