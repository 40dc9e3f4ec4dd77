//! Bans, and the kernel's store of them.

mod ban;
mod kernel;

pub use ban::{ActiveBan, BanOwner, BanReason, OwnerName};
pub use kernel::{BanChange, Bans, MAX_BANS, MAX_COPIED_BANS, TrieKey};
