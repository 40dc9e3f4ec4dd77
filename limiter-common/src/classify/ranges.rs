//! Looks an address up in an immutable, sorted table of ranges.
//!
//! A directory on the address's top bits narrows the search to a few boundaries, which are then
//! bisected. That is one or two cache misses where a trie takes one for each level.

use super::LookupTables;
use crate::{
    layout::{classifier::Ranges, key::Address},
    opaque::opaque,
};

// Any other class is the position, in the lookup tables, of the rules that the address can match.
pub const ALLOWED: u32 = u32::MAX;
pub const DENIED: u32 = u32::MAX - 1;
/// The class of every source if there are no ranges. Its entry holds all the rules.
pub const UNLISTED: u32 = 0;

/// Bisections that cover the largest table.
const MAX_STEPS: u32 = 24;

/// An IPv4 boundary is one entry: the first address in its high half, and the class in its low.
pub const IPV4_ENTRIES: u32 = 1;
/// An IPv6 boundary is the two halves of the first address, then the class.
pub const IPV6_ENTRIES: u32 = 3;

#[inline(always)]
pub fn class_of(
    tables: &impl LookupTables,
    by_family: &[Ranges; 2],
    address: Address,
    is_ipv6: bool,
) -> Option<u32> {
    let ranges = by_family[opaque(is_ipv6.into()) as usize % 2];
    let top_bits = (address.high >> 32) >> (32u32.wrapping_sub(ranges.bits) & 63);
    let entry = tables.entry(ranges.directory.wrapping_add(top_bits as u32))?;
    let mut first = (entry >> 32) as u32;
    let mut count = entry as u32;
    let stride = if is_ipv6 { IPV6_ENTRIES } else { IPV4_ENTRIES };
    for _ in 0..MAX_STEPS {
        if count <= 1 {
            break;
        }
        let half = count / 2;
        let middle = first.wrapping_add(half.wrapping_mul(stride));
        let high = tables.entry(middle)?;
        let reached = if !is_ipv6 {
            high >> 32 <= address.high >> 32
        } else if high == address.high {
            tables.entry(middle.wrapping_add(1))? <= address.low
        } else {
            high < address.high
        };
        if reached {
            first = middle;
        }
        count -= half;
    }
    tables.entry(first.wrapping_add(stride - 1)).map(|entry| entry as u32)
}
