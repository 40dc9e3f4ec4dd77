//! Looks an address up in an immutable, sorted table of ranges.
//!
//! A directory on the address's top bits narrows the search to a few boundaries, which are then
//! bisected. That is one or two cache misses where a trie takes one for each level.

use bytemuck::{Pod, Zeroable};

use crate::{layout::key::Address, pipeline::host::Host};

// Any other class is the position, among the plan's words, of the rules that the address can match.
pub const ALLOWED: u32 = u32::MAX;
pub const DENIED: u32 = u32::MAX - 1;
/// The class of every source if there are no ranges. Its word holds all the rules.
pub const UNLISTED: u32 = 0;

/// Bisections that cover the largest table.
const MAX_STEPS: u32 = 24;

/// An IPv4 boundary is one word: the first address above the class.
pub const IPV4_WORDS: u32 = 1;
/// An IPv6 boundary is the two halves of the first address, then the class.
pub const IPV6_WORDS: u32 = 3;

/// Where one family's ranges stand among the plan's words.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Ranges {
    /// Each entry holds the position of its first boundary above the count of its boundaries.
    pub directory: u32,
    /// Address bits that index the directory.
    pub bits: u32,
}

impl Ranges {
    #[inline(always)]
    pub fn class_of(self, host: &impl Host, address: Address, is_ipv6: bool) -> Option<u32> {
        let top_bits = (address.high >> 32) >> (32u32.wrapping_sub(self.bits) & 63);
        let entry = host.word(self.directory.wrapping_add(top_bits as u32))?;
        let (mut first, mut count) = ((entry >> 32) as u32, entry as u32);
        let words = if is_ipv6 { IPV6_WORDS } else { IPV4_WORDS };
        for _ in 0..MAX_STEPS {
            if count <= 1 {
                break;
            }
            let half = count / 2;
            let middle = first.wrapping_add(half.wrapping_mul(words));
            let high = host.word(middle)?;
            let reached = if !is_ipv6 {
                high >> 32 <= address.high >> 32
            } else if high == address.high {
                host.word(middle.wrapping_add(1))? <= address.low
            } else {
                high < address.high
            };
            if reached {
                first = middle;
            }
            count -= half;
        }
        host.word(first.wrapping_add(words - 1)).map(|word| word as u32)
    }
}
