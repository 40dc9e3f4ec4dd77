//! How hard the table is pressed.

use std::time::Duration;

use serde::Serialize;

use super::Totals;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Pressure {
    pub slots: u32,
    pub used: u32,
    #[serde(rename = "evicted_in_debt")]
    pub forgotten_early: u64,
    /// Packets that are in the totals, and in no source's counters.
    pub bypassed: u64,
    pub newcomers_per_second: f64,
    /// A source that sends more slowly than this can be forgotten before it builds up debt.
    pub remembers_for_seconds: Option<f64>,
}

impl Pressure {
    pub fn new(slots: u32, used: u32, before: &Totals, after: &Totals, between: Duration) -> Self {
        let recent = after.since(before);
        let seconds = between.as_secs_f64();
        Self {
            slots,
            used,
            forgotten_early: after.forgotten_early,
            bypassed: after.bypassed,
            newcomers_per_second: recent.newcomers as f64 / seconds,
            remembers_for_seconds: (recent.newcomers > 0)
                .then(|| f64::from(slots) * seconds / recent.newcomers as f64),
        }
    }
}
