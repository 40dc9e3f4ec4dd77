//! A length of time: `10s`, `10m`, `1h 30m`.

use std::{fmt, str::FromStr, time::Duration};

use crate::problem::Problem;

const LONGEST: Duration = Duration::from_secs(10 * 366 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(pub Duration);

impl Period {
    /// Whether `text` is a length of time, and longer than any period.
    pub fn is_too_long(text: &str) -> bool {
        match humantime::parse_duration(&text.to_ascii_lowercase()) {
            Ok(duration) => duration > LONGEST && !text.ends_with('M'),
            // humantime also says this of a fraction of a nanosecond.
            Err(error) => error == humantime::DurationError::NumberOverflow && !text.contains('.'),
        }
    }

    pub fn nanoseconds(self) -> u64 {
        self.0.as_nanos() as u64
    }
}

impl FromStr for Period {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.ends_with('M') {
            return Err(Problem::new(
                format!("{text:?} could be minutes or months"),
                "write 10min or 10months",
            ));
        }
        let duration = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
        duration
            .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
            .map(Self)
            .ok_or_else(|| {
                Problem::new(
                    format!("{text:?} is not a length of time of up to ten years"),
                    "write one with its unit, such as 30s, 10m or 2h",
                )
            })
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}
