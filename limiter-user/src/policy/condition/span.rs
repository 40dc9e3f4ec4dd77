//! Conditions that are a number or a range of them.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use crate::{policy::action::code_point, problem::Problem};

macro_rules! span {
    ($name:ident, $read:expr, $noun:literal, $remedy:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(pub RangeInclusive<u16>);

        impl FromStr for $name {
            type Err = Problem;

            fn from_str(text: &str) -> Result<Self, Problem> {
                let problem = || Problem::new(format!("{text:?} is not {}", $noun), $remedy);
                parse(text, $read).map(Self).ok_or_else(problem)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                match (self.0.start(), self.0.end()) {
                    (first, last) if first == last => first.fmt(f),
                    (first, last) => write!(f, "{first}-{last}"),
                }
            }
        }

        impl AsRef<RangeInclusive<u16>> for $name {
            fn as_ref(&self) -> &RangeInclusive<u16> {
                &self.0
            }
        }
    };
}

span!(
    Ports,
    |text| text.parse().ok(),
    "a port or a range of ports",
    "write a number up to 65535, or a rising range such as \"27000-27100\""
);
span!(
    Lengths,
    |text| text.parse().ok(),
    "a length or a range of lengths",
    "write bytes from the IP header on, up to 65535, or a rising range such as \"1400-65535\""
);
span!(
    Ttls,
    |text| text.parse::<u8>().ok().map(u16::from),
    "a TTL or a range of them",
    "write a number up to 255, or a rising range such as \"200-255\""
);
span!(
    CodePoints,
    |text| code_point(&text.to_ascii_lowercase()).map(u16::from),
    "a DSCP or a range of them",
    "write a number up to 63, a name such as cs1, af11 or ef, or a rising range such as \"32-63\""
);

fn parse(text: &str, read: fn(&str) -> Option<u16>) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(read(first.trim())?..=read(last.trim())?).filter(|range| !range.is_empty())
}
