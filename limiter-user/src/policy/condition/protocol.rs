//! Protocols, as rules name them.

use std::{fmt, str::FromStr};

use limiter_common::parse::ip::TCP;

use crate::problem::Problem;

/// IPv6 steps over these to reach the protocol.
const EXTENSION_HEADERS: [u8; 4] = [0, 43, 44, 60];

/// `icmp` covers both families, or a limit on ping would silently miss IPv6.
const NAMES: &[(&str, &[u8])] = &[
    ("tcp", &[TCP]),
    ("udp", &[17]),
    ("icmp", &[1, 58]),
    ("icmpv6", &[58]),
    ("igmp", &[2]),
    ("dccp", &[33]),
    ("gre", &[47]),
    ("esp", &[50]),
    ("ah", &[51]),
    ("ospf", &[89]),
    ("vrrp", &[112]),
    ("sctp", &[132]),
    ("udplite", &[136]),
];

/// The IP protocol numbers that one name or number stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol(pub Vec<u8>);

impl FromStr for Protocol {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let named = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        match (named, text.trim().parse()) {
            (Some((_, numbers)), _) => Ok(Self(numbers.to_vec())),
            (None, Ok(number)) if EXTENSION_HEADERS.contains(&number) => Err(Problem::new(
                format!("{number} is an IPv6 extension header, which rules look past"),
                "name the protocol inside it, or leave the key out to match any",
            )),
            (None, Ok(number)) => Ok(Self(vec![number])),
            (None, Err(_)) => {
                let names: Vec<_> = NAMES.iter().map(|(name, _)| *name).collect();
                Err(Problem::new(
                    format!("{text:?} is not a protocol"),
                    format!(
                        "write a number or one of {}; leave the key out to match any",
                        names.join(", ")
                    ),
                ))
            }
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match NAMES.iter().find(|(_, numbers)| *numbers == self.0) {
            Some((name, _)) => name.fmt(f),
            None => self.0[0].fmt(f),
        }
    }
}
