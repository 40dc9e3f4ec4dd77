//! What nodes tell each other, in postcard's encoding. A change needs a new [`FORMAT`].

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// Part of every key, so nodes of different formats never read each other.
pub const FORMAT: u32 = 1;

/// Even and never zero, as the format requires.
pub type NodeId = u64;

/// Several times what a node can write.
const LONGEST_BATCH: usize = 2 << 20;
const MOST_LIMITS: usize = 4096;
const LONGEST_NAME: usize = 1024;

/// A digest that names a limit or a bucket on every node.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_still_read_and_written() {
        let usage = vec![(4, vec![Usage { bucket: 5, consumed: 300, is_busy: true }])];
        let batch = Batch { time: 1, name: "a".into(), policy: 2, bans: 3, usage };
        let bytes = [1, 1, b'a', 2, 3, 1, 4, 1, 5, 0, 0, 0, 0, 0, 0, 0, 0xac, 2, 1];
        assert_eq!(postcard::to_stdvec(&batch).unwrap(), bytes);
    }
}
