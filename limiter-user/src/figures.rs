//! Numbers and times, as people read them.

use std::{fmt::Display, time::Duration};

use unit_prefix::NumberPrefix;

/// `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn count_of(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(bytes: u64) -> String {
    match NumberPrefix::binary(bytes as f64) {
        NumberPrefix::Standalone(bytes) => format!("{bytes} B"),
        NumberPrefix::Prefixed(prefix, amount) => format!("{amount:.1} {prefix}B"),
    }
}

/// A rate with a decimal prefix on its unit: `12.3 kpps`.
pub fn rate(per_second: f64, unit: &str) -> String {
    match NumberPrefix::decimal(per_second) {
        NumberPrefix::Standalone(amount) if amount > 0.0 && amount < 10.0 => {
            format!("{amount:.1} {unit}")
        }
        NumberPrefix::Standalone(amount) => format!("{amount:.0} {unit}"),
        NumberPrefix::Prefixed(prefix, amount) => format!("{amount:.1} {prefix}{unit}"),
    }
}

/// `950`, `12.3k`.
pub fn short(number: f64) -> String {
    match NumberPrefix::decimal(number) {
        NumberPrefix::Standalone(amount) => format!("{amount:.0}"),
        NumberPrefix::Prefixed(prefix, amount) => format!("{amount:.1}{prefix}"),
    }
}

/// As precise as is useful: `250us`, `1s 500ms`, `9m 58s`.
pub fn duration(duration: Duration) -> impl Display {
    humantime::format_duration(match duration.as_millis() {
        0 => Duration::from_micros(duration.as_nanos().div_ceil(1000) as u64),
        millis @ 1..10_000 => Duration::from_millis(millis as u64),
        _ => Duration::from_secs(duration.as_secs()),
    })
}

/// "a", "a and b", or "a, b and c".
pub fn series(words: &[&str]) -> String {
    match words {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => words.concat(),
    }
}

#[test]
fn a_count_has_commas_between_groups_of_three_digits() {
    assert_eq!([0, 999, 1000, 12_003_040].map(count), ["0", "999", "1,000", "12,003,040"]);
    assert_eq!(count(u64::MAX), "18,446,744,073,709,551,615");
}
