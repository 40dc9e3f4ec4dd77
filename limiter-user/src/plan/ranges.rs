//! Lays out sorted ranges of addresses for `limiter_common::ranges`.

use limiter_common::{
    key::{Address, Family},
    ranges::{ALLOWED, IPV4_WORDS, IPV6_WORDS, Ranges, UNLISTED},
};

use crate::policy::Prefix;

/// A directory of 2¹⁸ entries takes 2 MiB, beyond which it misses the cache as often as it saves.
const MAX_DIRECTORY_BITS: u32 = 18;

/// The address at which each class begins, ascending from zero.
type Boundaries = Vec<(u128, u32)>;

pub fn allow_list(allow: &[Prefix], family: Family) -> Boundaries {
    let mut edges: Vec<(u128, i32)> = Vec::new();
    for prefix in allow.iter().filter(|prefix| prefix.family() == family) {
        edges.push((prefix.first(), 1));
        edges.extend(prefix.end().map(|end| (end, -1)));
    }
    edges.push((0, 0));
    edges.sort_unstable();
    let mut boundaries = Boundaries::new();
    let mut depth = 0;
    for here in edges.chunk_by(|a, b| a.0 == b.0) {
        depth += here.iter().map(|(_, step)| step).sum::<i32>();
        let class = if depth > 0 { ALLOWED } else { UNLISTED };
        if boundaries.last().is_none_or(|last| last.1 != class) {
            boundaries.push((here[0].0, class));
        }
    }
    boundaries
}

/// Appends the boundaries and their directory to `words`.
pub fn lay_out(boundaries: &Boundaries, family: Family, words: &mut Vec<u64>) -> Ranges {
    let base = words.len() as u64;
    for &(start, class) in boundaries {
        let Address { high, low } = start.into();
        match family {
            Family::Ipv6 => words.extend([high, low, class.into()]),
            _ => words.push(high | u64::from(class)),
        }
    }
    let stride = u64::from(if family == Family::Ipv6 { IPV6_WORDS } else { IPV4_WORDS });
    let bits = (boundaries.len().ilog2() + 1).min(MAX_DIRECTORY_BITS);
    let directory = words.len() as u32;
    let containing = |address: u128| boundaries.partition_point(|(start, _)| *start <= address) - 1;
    for top_bits in 0..1u128 << bits {
        let start = top_bits << (128 - bits);
        let (first, last) = (containing(start), containing(start | u128::MAX >> bits));
        words.push((base + first as u64 * stride) << 32 | (last - first + 1) as u64);
    }
    Ranges { directory, bits }
}
