//! One model of a ban, one rule for which of two stands, and an adapter for each place that holds
//! them: the kernel, the disk and the cluster.

mod ban;
pub mod cluster;
mod covers;
pub mod disk;
mod kernel;
mod label;
mod merge;
mod time;

pub use ban::{Ban, BanOwner, Origin};
pub use covers::Covers;
pub use kernel::{BanChange, Bans, MAX_BANS, MAX_COPIED_BANS, TrieKey};
pub use label::{BanReason, OwnerName, RuleName};
pub use merge::{Merge, Source};
pub use time::{Date, Moment, Uptime};
