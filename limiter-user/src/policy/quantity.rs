//! Numbers with units, as people write them: `200`, `10k`, `1.5gbit`, `64KiB`.

use std::{fmt, str::FromStr};

use num_rational::Ratio;
use serde::{Deserialize, Serialize};

use crate::problem::Problem;

pub type Exact = Ratio<u128>;

/// Keeps every later product inside 128 bits.
const MAX_DIGITS: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Tokens,
    Bytes,
}

impl Unit {
    /// The most that a bucket may hold.
    pub(super) fn max_capacity(self) -> u64 {
        match self {
            Self::Tokens => 1_000_000_000,
            Self::Bytes => 1_000_000_000_000,
        }
    }
}

/// Splits a leading decimal number from the rest of the text.
pub fn number(text: &str) -> Option<(Exact, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c)).unwrap_or(text.len());
    let digits = text[..end].replace('_', "");
    let (whole, decimals) = digits.split_once('.').unwrap_or((&digits, ""));
    if whole.len() + decimals.len() > MAX_DIGITS {
        return None;
    }
    let numerator = format!("{whole}{decimals}").parse().ok()?;
    Some((Exact::new(numerator, 10u128.pow(decimals.len() as u32)), text[end..].trim_start()))
}

/// What a suffix such as `k`, `Mbit` or `KiB` is worth. A bare multiplier has no unit.
pub fn suffix(text: &str) -> Option<(Exact, Option<Unit>)> {
    let lower = text.to_ascii_lowercase();
    let power = lower.chars().next().and_then(|first| "kmgt".find(first)).map(|at| at as u32 + 1);
    let (multiplier, length) = match power {
        Some(power) if lower[1..].starts_with('i') => (1024u128.pow(power), 2),
        Some(power) => (1000u128.pow(power), 1),
        None => (1, 0),
    };
    let (divisor, unit) = match (&text[length..], lower[length..].trim_start()) {
        (_, "") => (1, None),
        (_, "p" | "pkt" | "pkts" | "packet" | "packets" | "token" | "tokens") => {
            (1, Some(Unit::Tokens))
        }
        ("B", _) | (_, "byte" | "bytes") => (1, Some(Unit::Bytes)),
        (_, "b" | "bit" | "bits") => (8, Some(Unit::Bytes)),
        _ => return None,
    };
    Some((Exact::new(multiplier, divisor), unit))
}

/// A bucket's size as written. A bare number takes the unit of the rate beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub amount: u64,
    pub unit: Option<Unit>,
}

impl FromStr for Capacity {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        const EXAMPLES: &str =
            "write a whole number of tokens such as 200, or a size such as 64KiB";
        let refuse = |why: &str| Problem::new(format!("the capacity {text:?} {why}"), EXAMPLES);
        let (count, rest) =
            number(text.trim()).ok_or_else(|| refuse("is not a positive number"))?;
        let (worth, unit) = suffix(rest).ok_or_else(|| refuse("has an unknown unit"))?;
        if rest.ends_with('b') {
            let stem = text.trim().trim_end_matches('b');
            return Err(Problem::new(
                format!("the capacity {text:?} could be bits or bytes"),
                format!("write {stem}B for bytes or {stem}bit for bits"),
            ));
        }
        let amount = count * worth;
        if amount < Exact::ONE {
            return Err(refuse("would admit nothing"));
        }
        if !amount.is_integer() {
            return Err(refuse("is not a whole number"));
        }
        Ok(Self {
            amount: amount.to_integer().try_into().map_err(|_| refuse("is too large"))?,
            unit,
        })
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.amount, if self.unit == Some(Unit::Bytes) { "B" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_are_read_with_their_units() {
        for (text, amount, unit) in [
            ("200", 200, None),
            ("1.5k", 1500, None),
            ("10_000", 10_000, None),
            ("64KiB", 65_536, Some(Unit::Bytes)),
            ("1 MB", 1_000_000, Some(Unit::Bytes)),
            ("80kbit", 10_000, Some(Unit::Bytes)),
            ("20 packets", 20, Some(Unit::Tokens)),
        ] {
            assert_eq!(text.parse::<Capacity>().unwrap(), Capacity { amount, unit }, "{text}");
        }
    }

    #[test]
    fn senseless_capacities_are_refused() {
        for text in ["", "0", "-1", "1.5", "ten", "5pps", "64kb", "1e3", "99999999999999999T", "5é"]
        {
            assert!(text.parse::<Capacity>().is_err(), "{text}");
        }
    }
}
