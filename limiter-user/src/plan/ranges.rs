//! Lays out sorted ranges of addresses for the data path.

use limiter_common::{
    classify::ranges::{ALLOWED, DENIED, IPV4_ENTRIES, IPV6_ENTRIES},
    layout::{
        classifier::{MAX_RULES, Ranges, RuleSet},
        key::{Address, Family},
    },
};

use crate::policy::{Prefix, Side};

/// A directory of 2¹⁸ entries takes 2 MiB, beyond which it misses the cache as often as it saves.
const MAX_DIRECTORY_BITS: u32 = 18;

/// Who names a prefix.
#[derive(Clone, Copy)]
pub enum Tag {
    Rule(usize),
    List(Side),
}

/// What holds for a range of addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Listed(Side),
    Rules(RuleSet),
}

/// The address at which each class begins, ascending from zero.
pub type Boundaries = Vec<(u128, Class)>;

/// Cuts one family's addresses at the ends of every prefix. `always` are the rules that name none.
pub fn partition(
    prefixes: impl Iterator<Item = (Prefix, Tag)>,
    family: Family,
    always: RuleSet,
) -> Boundaries {
    const ALLOW: usize = MAX_RULES;
    const DENY: usize = MAX_RULES + 1;
    let mut edges = vec![(Address::default(), 0, 0)];
    for (prefix, tag) in prefixes.filter(|(prefix, _)| prefix.family() == family) {
        let tag = match tag {
            Tag::Rule(index) => index,
            Tag::List(Side::Allow) => ALLOW,
            Tag::List(Side::Deny) => DENY,
        } as u8;
        edges.push((prefix.first().into(), tag, 1i8));
        edges.extend(prefix.end().map(|end| (end.into(), tag, -1)));
    }
    edges.sort_unstable_by_key(|edge| edge.0);

    let mut depths = [0i32; DENY + 1];
    let mut inside = 0u128;
    let mut boundaries = Boundaries::new();
    for here in edges.chunk_by(|a, b| a.0 == b.0) {
        for &(_, tag, step) in here {
            depths[usize::from(tag)] += i32::from(step);
            inside = inside & !(1 << tag) | u128::from(depths[usize::from(tag)] > 0) << tag;
        }
        let class = match (depths[ALLOW], depths[DENY]) {
            (1.., _) => Class::Listed(Side::Allow),
            (_, 1..) => Class::Listed(Side::Deny),
            _ => Class::Rules(always | inside as RuleSet),
        };
        if boundaries.last().is_none_or(|last| last.1 != class) {
            boundaries.push((here[0].0.into(), class));
        }
    }
    boundaries
}

/// Appends the boundaries' rule sets, the boundaries and their directory to `entries`.
pub fn lay_out(boundaries: &Boundaries, family: Family, entries: &mut Vec<u64>) -> Ranges {
    let mut positions = std::collections::BTreeMap::new();
    let mut class_number = |class: Class| match class {
        Class::Listed(Side::Allow) => ALLOWED,
        Class::Listed(Side::Deny) => DENIED,
        Class::Rules(rules) => *positions.entry(rules).or_insert_with(|| {
            entries.push(rules);
            entries.len() as u32 - 1
        }),
    };
    let classes: Vec<u32> = boundaries.iter().map(|(_, class)| class_number(*class)).collect();

    let base = entries.len() as u64;
    for ((start, _), class) in boundaries.iter().zip(classes) {
        let Address { high, low } = (*start).into();
        match family {
            Family::Ipv6 => entries.extend([high, low, class.into()]),
            _ => entries.push(high | u64::from(class)),
        }
    }
    let stride = u64::from(if family == Family::Ipv6 { IPV6_ENTRIES } else { IPV4_ENTRIES });
    let bits = (boundaries.len().ilog2() + 1).min(MAX_DIRECTORY_BITS);
    let directory = entries.len() as u32;
    let containing = |address: u128| boundaries.partition_point(|(start, _)| *start <= address) - 1;
    for top_bits in 0..1u128 << bits {
        let start = top_bits << (128 - bits);
        let first = containing(start);
        let last = containing(start | u128::MAX >> bits);
        entries.push((base + first as u64 * stride) << 32 | (last - first + 1) as u64);
    }
    Ranges { directory, bits }
}
