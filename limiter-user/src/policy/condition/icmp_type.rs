//! Types of ICMP and ICMPv6, which number the same message differently.

use std::{fmt, str::FromStr};

use crate::problem::Problem;

/// A name, and its number in ICMP and in ICMPv6.
type Named = (&'static str, Option<u8>, Option<u8>);

/// As nftables spells them. Neighbour discovery is left out, as it reaches no rule.
const NAMES: &[Named] = &[
    ("echo-request", Some(8), Some(128)),
    ("echo-reply", Some(0), Some(129)),
    ("destination-unreachable", Some(3), Some(1)),
    ("packet-too-big", None, Some(2)),
    ("time-exceeded", Some(11), Some(3)),
    ("parameter-problem", Some(12), Some(4)),
    ("source-quench", Some(4), None),
    ("redirect", Some(5), None),
    ("timestamp-request", Some(13), None),
    ("timestamp-reply", Some(14), None),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IcmpType {
    Named(&'static Named),
    Number(u8),
}

impl IcmpType {
    /// Its number in ICMP and in ICMPv6. A bare number is ICMP's, unless the rule is for ICMPv6 alone.
    pub fn numbers(self, is_for_icmpv6_alone: bool) -> [Option<u8>; 2] {
        match self {
            Self::Named(&(_, icmp, icmpv6)) => [icmp, icmpv6],
            Self::Number(number) if is_for_icmpv6_alone => [None, Some(number)],
            Self::Number(number) => [Some(number), None],
        }
    }
}

impl FromStr for IcmpType {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let named = NAMES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(text.trim()));
        named.map(Self::Named).or(text.trim().parse().ok().map(Self::Number)).ok_or_else(|| {
            let names: Vec<_> = NAMES.iter().map(|(name, ..)| *name).collect();
            Problem::new(
                format!("{text:?} is not a type of ICMP"),
                format!("write a number up to 255, or one of {}", names.join(", ")),
            )
        })
    }
}

impl fmt::Display for IcmpType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Named((name, ..)) => name.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}
