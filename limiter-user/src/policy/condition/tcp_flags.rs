//! TCP flags that must be set, and those that must not.

use std::{fmt, str::FromStr};

use crate::problem::Problem;

/// From the lowest bit.
const NAMES: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];

/// All but the two of ECN.
const CONTROL_FLAGS: u8 = 0x3f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpFlags {
    set: u8,
    clear: u8,
}

impl TcpFlags {
    /// A segment that opens a connection.
    pub const SYN: Self = Self { set: 0x02, clear: 0x10 };

    const NONE: Self = Self { set: 0, clear: CONTROL_FLAGS };

    /// These flags and no others, apart from those of ECN.
    pub fn exactly(flags: u8) -> Self {
        Self { set: flags & CONTROL_FLAGS, clear: !flags & CONTROL_FLAGS }
    }

    pub fn matches(self, flags: u8) -> bool {
        flags & self.set == self.set && flags & self.clear == 0
    }
}

impl FromStr for TcpFlags {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let lower = text.to_ascii_lowercase();
        if lower.trim() == "none" {
            return Ok(Self::NONE);
        }
        let mut flags = Self { set: 0, clear: 0 };
        for word in lower.split(',').map(str::trim) {
            let name = word.strip_prefix('!').unwrap_or(word).trim_start();
            let bit = NAMES.iter().position(|known| *known == name).ok_or_else(|| {
                Problem::new(
                    format!("{word:?} is not a TCP flag"),
                    format!(
                        "write \"none\", or some of {} with commas between them and ! before those \
                         that must be clear: \"syn,!ack\"",
                        NAMES.join(", ")
                    ),
                )
            })?;
            *if word.starts_with('!') { &mut flags.clear } else { &mut flags.set } |= 1 << bit;
        }
        if flags.set & flags.clear != 0 {
            let cause = format!("{text:?} asks for a flag to be both set and clear");
            return Err(Problem::new(cause, "name each flag once"));
        }
        Ok(flags)
    }
}

impl fmt::Display for TcpFlags {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::NONE {
            return f.write_str("none");
        }
        let named = |bits: u8, sign: &'static str| {
            let names = (0..).zip(NAMES).filter(move |(bit, _)| bits >> bit & 1 != 0);
            names.map(move |(_, name)| format!("{sign}{name}"))
        };
        f.write_str(
            &named(self.set, "").chain(named(self.clear, "!")).collect::<Vec<_>>().join(","),
        )
    }
}
