//! What is done with a packet that exceeds a limit, or that has a certain colour.

use std::{fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Action {
    Pass,
    Drop,
    Dscp(u8),
    /// Mark it as congested if its sender understands that, or else drop it.
    Ecn,
    /// Hold it until its tokens exist.
    Delay,
}

impl FromStr for Action {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let lower = text.trim().to_ascii_lowercase();
        if let Some(name) = lower.strip_prefix("dscp") {
            return code_point(name.trim_start_matches([':', '=', ' ']))
                .map(Self::Dscp)
                .ok_or_else(|| {
                    Problem::new(
                        format!("{text:?} names no DSCP"),
                        "write dscp: and a number up to 63, or a name such as cs1, af11, ef or le",
                    )
                });
        }
        let named = [Self::Pass, Self::Drop, Self::Ecn, Self::Delay];
        named.into_iter().find(|action| action.to_string() == lower).ok_or_else(|| {
            Problem::new(
                format!("{text:?} is not an action"),
                "write drop, delay, pass, ecn, or a DSCP such as dscp:af11",
            )
        })
    }
}

/// The names of RFC 2474, 2597, 3246 and 8622.
pub(super) fn code_point(name: &str) -> Option<u8> {
    match *name.as_bytes() {
        [b'c', b's', class @ b'0'..=b'7'] => Some((class - b'0') * 8),
        [b'a', b'f', class @ b'1'..=b'4', precedence @ b'1'..=b'3'] => {
            Some((class - b'0') * 8 + (precedence - b'0') * 2)
        }
        [b'e', b'f'] => Some(46),
        [b'l', b'e'] => Some(1),
        _ => name.parse().ok().filter(|number| *number < 64),
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pass => f.write_str("pass"),
            Self::Drop => f.write_str("drop"),
            Self::Dscp(number) => write!(f, "dscp:{number}"),
            Self::Ecn => f.write_str("ecn"),
            Self::Delay => f.write_str("delay"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_points_are_read_by_name_or_number() {
        for (text, number) in
            [("dscp:AF11", 10), ("dscp af43", 38), ("DSCP=cs1", 8), ("dscp:63", 63)]
        {
            assert_eq!(text.parse::<Action>().unwrap(), Action::Dscp(number));
        }
        for text in ["dscp", "dscp:64", "dscp:af14", "dscp:cs8", "mark"] {
            assert!(text.parse::<Action>().is_err(), "{text}");
        }
    }
}
