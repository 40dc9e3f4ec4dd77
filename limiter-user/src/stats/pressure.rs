//! How hard the table is pressed.

use std::time::Duration;

use serde::Serialize;

use super::Totals;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Pressure {
    pub slots: u32,
    pub used: u32,
    pub evicted_in_debt: u64,
    pub newcomers_per_second: f64,
    /// A source that sends more slowly than this can be forgotten before it builds up debt.
    pub remembers_for_seconds: Option<f64>,
}

impl Pressure {
    pub fn new(slots: u32, used: u32, before: &Totals, after: &Totals, between: Duration) -> Self {
        let newcomers = after.since(before).newcomers;
        let newcomers_per_second = newcomers as f64 / between.as_secs_f64();
        Self {
            slots,
            used,
            evicted_in_debt: after.evicted_in_debt,
            newcomers_per_second,
            remembers_for_seconds: (newcomers > 0).then(|| f64::from(slots) / newcomers_per_second),
        }
    }
}
