//! What nodes tell each other, in postcard's encoding. A change needs a new [`FORMAT`].

use std::hash::Hasher;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::{
    bans::{BanOwner, BanReason},
    policy::Prefix,
};

/// Part of every key, so nodes of different formats never read each other.
pub const FORMAT: u32 = 1;

/// Odd for a node of a release whose bans have no owners, and even for any later one.
pub type NodeId = u64;

pub fn knows_owners(node: NodeId) -> bool {
    node.is_multiple_of(2)
}

/// Several times what a node can write.
const LONGEST_BATCH: usize = 2 << 20;
const MOST_LIMITS: usize = 4096;
const LONGEST_NAME: usize = 1024;

/// A [`digest`] that names a limit or a bucket on every node.
pub type Id = u64;

/// A node's whole state rather than a change to it, so reading one twice or missing one is harmless.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// On the node's own monotonic clock, which is never compared with another's.
    pub time: u64,
    pub name: String,
    pub policy: Id,
    /// The digest of its bans, which are fetched only when that is news.
    pub bans: Id,
    /// By limit, each in the order of its buckets' ids.
    pub usage: Vec<(Id, Vec<Usage>)>,
}

impl Batch {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= LONGEST_BATCH, "it is too long");
        let batch: Self = postcard::from_bytes(bytes)?;
        ensure!(batch.usage.len() <= MOST_LIMITS, "it lists too many limits");
        ensure!(batch.name.len() <= LONGEST_NAME, "its name is too long");
        Ok(batch)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    #[serde(with = "postcard::fixint::le")]
    pub bucket: Id,
    /// Tokens or bytes since the node began to list this bucket.
    pub consumed: u64,
    /// The node sees more than its even share, and asks the others what they see.
    pub is_busy: bool,
}

/// The latest ban or unban of one prefix: by one owner, or by anybody for a node that knows none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BanRecord {
    pub prefix: Prefix,
    pub stamp: Stamp,
    pub is_ban: bool,
    /// When it can be forgotten, on the clock of the node that holds it.
    pub until: u64,
}

/// A logical clock, then the node to break ties. Of two records, the higher wins.
pub type Stamp = (u64, NodeId);

/// Records that have an owner and a reason in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BanGroup {
    pub owner: BanOwner,
    pub reason: Option<BanReason>,
    pub records: Vec<BanRecord>,
}

/// What a node publishes of its bans.
pub enum PeerBans {
    ByOwner(Vec<BanGroup>),
    ByPrefix(Vec<BanRecord>),
}

impl PeerBans {
    pub fn decode(peer: NodeId, bytes: &[u8]) -> Result<Self> {
        Ok(match knows_owners(peer) {
            true => Self::ByOwner(postcard::from_bytes(bytes)?),
            false => Self::ByPrefix(postcard::from_bytes(bytes)?),
        })
    }
}

/// The same on every machine and in every release.
pub fn digest(value: &impl Serialize) -> Id {
    let mut hasher = SipHasher13::new();
    hasher.write(&postcard::to_stdvec(value).expect("plain values can be encoded"));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_still_read_and_written() {
        let usage = vec![(4, vec![Usage { bucket: 5, consumed: 300, is_busy: true }])];
        let batch = Batch { time: 1, name: "a".into(), policy: 2, bans: 3, usage };
        let bytes = [1, 1, b'a', 2, 3, 1, 4, 1, 5, 0, 0, 0, 0, 0, 0, 0, 0xac, 2, 1];
        assert_eq!(postcard::to_stdvec(&batch).unwrap(), bytes);
        let record =
            BanRecord { prefix: "::/0".parse().unwrap(), stamp: (1, 2), is_ban: true, until: 3 };
        assert_eq!(postcard::from_bytes::<BanRecord>(b"\x04::/0\x01\x02\x01\x03").unwrap(), record);
        let (owner, reason) = (BanOwner::Named("a".parse().unwrap()), "b".parse().ok());
        let group = BanGroup { owner, reason, records: vec![record] };
        let bytes = b"\x02\x01a\x01\x01b\x01\x04::/0\x01\x02\x01\x03";
        assert_eq!(postcard::to_stdvec(&group).unwrap(), bytes);
    }
}
