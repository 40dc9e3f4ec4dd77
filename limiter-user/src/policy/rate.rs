//! How fast a bucket refills: `1000pps`, `5/10s`, `10 Mbit/s`.

use std::{fmt, str::FromStr, time::Duration};

use num_traits::CheckedDiv;

use super::quantity::{self, Exact, Unit};
use crate::problem::Problem;

const SECOND: u128 = 1_000_000_000;
const DAY: u128 = 86_400 * SECOND;

const MAX_TOKENS_PER_SECOND: u128 = 1_000_000_000;
const MAX_BYTES_PER_SECOND: u128 = 400_000_000_000 / 8;

#[derive(Clone, Debug)]
pub struct Rate {
    pub unit: Unit,
    /// In lowest terms, with both terms inside 64 bits.
    per_nanosecond: Exact,
    /// The amount as written, rounded up: 100 in `100/min`.
    pub count: u64,
    /// As written, in nanoseconds.
    period: u128,
    is_whole: bool,
    text: String,
}

impl Rate {
    /// That of a suspended customer. No limit can have it.
    pub(super) fn zero() -> Self {
        Self {
            unit: Unit::Bytes,
            per_nanosecond: 0.into(),
            count: 0,
            period: SECOND,
            is_whole: true,
            text: "0bit".into(),
        }
    }

    pub fn is_zero(&self) -> bool {
        self.count == 0
    }

    /// The rate as a whole amount in every so many nanoseconds.
    pub fn as_fraction(&self) -> (u64, u64) {
        (*self.per_nanosecond.numer() as u64, *self.per_nanosecond.denom() as u64)
    }

    /// What accrues in `time`, rounded up.
    pub fn over(&self, time: Duration) -> u64 {
        self.scaled_over(1, time)
    }

    /// The same, in `scale` parts to a token or a byte.
    pub fn scaled_over(&self, scale: u64, time: Duration) -> u64 {
        (self.per_nanosecond * (u128::from(scale) * time.as_nanos())).ceil().to_integer() as u64
    }

    /// The period as written, in nanoseconds, if the amount as written is whole.
    pub fn window(&self) -> Option<u64> {
        let period = Exact::from(u128::from(self.count)) / self.per_nanosecond;
        self.is_whole
            .then(|| period.to_integer().try_into().ok())?
            .filter(|period| *period < 1 << 62)
    }

    /// The period as written, if that is over a second. The amount is then an allowance, which may
    /// be spent at once.
    pub fn long_period(&self) -> Option<Duration> {
        (self.period > SECOND).then(|| Duration::from_nanos_u128(self.period))
    }

    pub fn per_second(&self) -> f64 {
        let (amount, nanoseconds) = self.as_fraction();
        amount as f64 * SECOND as f64 / nanoseconds as f64
    }
}

impl PartialEq for Rate {
    fn eq(&self, other: &Self) -> bool {
        // The count as written is the size of a sliding window.
        (self.unit, self.per_nanosecond, self.count)
            == (other.unit, other.per_nanosecond, other.count)
    }
}

impl FromStr for Rate {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        const EXAMPLES: &str = "write a rate such as 1000pps, 100/min, 10mbit or 5MB/s";
        let refuse = |why: &str| Problem::new(format!("the rate {text:?} {why}"), EXAMPLES);
        let text = text.trim();
        let (amount, period) = match text.split_once('/') {
            Some((amount, period)) => (amount.trim_end(), Some(period.trim())),
            None => (text, None),
        };
        let (count, written_unit) = quantity::number(amount)
            .ok_or_else(|| refuse("does not start with a positive number"))?;
        let unit_text = match written_unit.to_ascii_lowercase() {
            lower if period.is_none() && (lower.ends_with("pps") || lower.ends_with("bps")) => {
                &written_unit[..written_unit.len() - 2]
            }
            _ => written_unit,
        };
        let (worth, unit) =
            quantity::suffix(unit_text).ok_or_else(|| refuse("has an unknown unit"))?;
        if is_bits_or_bytes(written_unit, unit_text) {
            let stem = &amount[..amount.len() - written_unit.len() + unit_text.len() - 1];
            let stem = stem.to_ascii_uppercase().replace('I', "i");
            let period = period.unwrap_or("s");
            return Err(Problem::new(
                format!("the rate {text:?} means bytes to tc and bits to most other tools"),
                format!("write {stem}bit/{period} for bits or {stem}B/{period} for bytes"),
            ));
        }
        let period = period.map_or(Some(SECOND), nanoseconds);
        let period =
            period.ok_or_else(|| refuse("has no period such as s, 10s, min, hour or day"))?;

        let amount = count * worth;
        let unit = unit.unwrap_or(Unit::Tokens);
        let per_nanosecond = amount.checked_div(&period.into());
        let per_nanosecond = per_nanosecond.ok_or_else(|| refuse("has too many digits"))?;
        check_range(text, per_nanosecond, unit)?;
        if (per_nanosecond.numer() | per_nanosecond.denom()) > u64::MAX.into() {
            return Err(refuse("has too many digits"));
        }
        let count = amount.ceil().to_integer().try_into().unwrap_or(u64::MAX);
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self { unit, per_nanosecond, count, period, is_whole: amount.is_integer(), text })
    }
}

/// Letter case tells `Mbps` from `MBps`, and says nothing in `mbps` or `MBPS`.
fn is_bits_or_bytes(written_unit: &str, unit_text: &str) -> bool {
    let is_lowercase = !written_unit.contains(|c: char| c.is_ascii_uppercase());
    written_unit.ends_with("BPS") || (unit_text.ends_with('b') && is_lowercase)
}

fn nanoseconds(period: &str) -> Option<u128> {
    let count = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
    let duration = humantime::parse_duration(&format!("{count}{}", period.to_ascii_lowercase()));
    Some(duration.ok()?.as_nanos()).filter(|nanoseconds| *nanoseconds > 0)
}

fn check_range(text: &str, per_nanosecond: Exact, unit: Unit) -> Result<(), Problem> {
    let (most, fastest, slowest) = match unit {
        Unit::Tokens => (MAX_TOKENS_PER_SECOND, "1Gpps", "1/day"),
        Unit::Bytes => (MAX_BYTES_PER_SECOND, "400Gbit/s", "1B/day"),
    };
    let side = if per_nanosecond < Exact::new(1, DAY) {
        "low"
    } else if per_nanosecond > Exact::new(most, SECOND) {
        "high"
    } else {
        return Ok(());
    };
    Err(Problem::new(
        format!("the rate {text:?} is too {side}"),
        format!("choose one from {slowest} to {fastest}"),
    ))
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_bare = self.text.ends_with(|c: char| c.is_ascii_digit());
        write!(f, "{}{}", self.text, if is_bare { "/s" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_documented_spelling_has_its_value() {
        use Unit::{Bytes, Tokens};
        for (text, unit, per_second) in [
            ("1000pps", Tokens, 1000.0),
            ("10kpps", Tokens, 1e4),
            ("2 MPPS", Tokens, 2e6),
            ("2/s", Tokens, 2.0),
            ("0.5/s", Tokens, 0.5),
            ("120/min", Tokens, 2.0),
            ("120 / Minute", Tokens, 2.0),
            ("5/10s", Tokens, 0.5),
            ("25", Tokens, 25.0),
            ("1/day", Tokens, 1.0 / 86_400.0),
            ("10mbit", Bytes, 1.25e6),
            ("10 Mbit/s", Bytes, 1.25e6),
            ("10Mbps", Bytes, 1.25e6),
            ("10Mb/s", Bytes, 1.25e6),
            ("10MBps", Bytes, 1e7),
            ("1.5gbit", Bytes, 1.875e8),
            ("5MB/s", Bytes, 5e6),
            ("64KiB/s", Bytes, 65_536.0),
            ("1 mbytes/second", Bytes, 1e6),
            ("400gbit", Bytes, 5e10),
        ] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!((rate.unit, rate.per_second()), (unit, per_second), "{text}");
            assert_eq!(rate.to_string().parse::<Rate>().unwrap(), rate, "{text}");
        }
    }

    #[test]
    fn an_ambiguous_rate_is_refused_with_both_spellings() {
        for text in ["10mbps", "10MBPS", "10mb/s"] {
            let remedy = text.parse::<Rate>().unwrap_err().remedy;
            assert_eq!(remedy, "write 10Mbit/s for bits or 10MB/s for bytes");
        }
    }

    #[test]
    fn senseless_rates_are_refused() {
        for text in [
            "",
            "0",
            "0pps",
            "-5",
            "fast",
            "NaN",
            "1e9",
            "1/0s",
            "1/",
            "/s",
            "1/2days",
            "401gbit",
            "2Gpps",
            "5 furlongs",
            "1pps/s",
            "1.2.3",
            "1,000",
            "1é",
            "99999999999999999999999",
            "0.00000000000000001/500000000000y",
        ] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }
}
