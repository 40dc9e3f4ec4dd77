//! Turns a limit as written into the limit in effect, by deriving whatever was left out.

use std::time::Duration;

use super::{
    Action, Capacity, Invalid, Limit, Meter, MeterKind, Per, Quota, Rate, Rule, Scope, Unit,
    meter::{MIN_DEFAULT_BYTES, byte_depth},
    written,
};
use crate::problem::Problem;

const DEFAULT_MAX_DELAY: Duration = Duration::from_millis(50);

impl written::Limit {
    /// Fails only where no [`Meter`] can be made. [`Self::check`] also judges the values.
    pub fn resolve(&self, rule: &Rule<Self>) -> Result<Limit, Invalid> {
        let rate = &self.rate;
        let cost = self.cost.unwrap_or(1);
        let action = self.action.or(rule.action).unwrap_or(Action::Drop);
        let max_delay = (action == Action::Delay)
            .then(|| self.max_delay.or(rule.max_delay).map_or(DEFAULT_MAX_DELAY, |given| given.0));
        let capacity_at = |rate, given: Option<Capacity>| match given {
            Some(given) => given.amount,
            None => derived_capacity(rate, cost, max_delay.is_some()),
        };
        let capacity = capacity_at(rate, self.capacity);
        let [green, yellow] = [self.green, self.yellow].map(|given| given.unwrap_or(Action::Pass));
        let meter = match self.meter() {
            MeterKind::TokenBucket => Meter::TokenBucket {
                capacity,
                cost,
                conformance: self.conformance.unwrap_or_default(),
                scope: match self.per {
                    Per::Customer => Scope::Node,
                    _ => self.scope.unwrap_or_default(),
                },
                share: self.share.unwrap_or_default(),
                max_delay,
            },
            MeterKind::SlidingWindow => {
                Meter::SlidingWindow { count: rate.count, length: self.window_length()? }
            }
            MeterKind::Srtcm => {
                let excess_capacity = self.excess_capacity.map_or(capacity, |given| given.amount);
                Meter::Srtcm { capacity, excess_capacity, cost, green, yellow }
            }
            MeterKind::Trtcm => {
                let rate = self.required_peak_rate()?;
                let peak =
                    Quota { rate: rate.clone(), capacity: capacity_at(rate, self.peak_capacity) };
                Meter::Trtcm { capacity, peak, cost, green, yellow }
            }
        };
        Ok(Limit { per: self.per, rate: rate.clone(), meter, action, written: self.clone() })
    }

    fn window_length(&self) -> Result<Duration, Invalid> {
        let rate = &self.rate;
        let nanoseconds = rate.window().filter(|_| rate.unit == Unit::Tokens);
        nanoseconds.map(Duration::from_nanos).ok_or_else(|| {
            let problem = Problem::new(
                format!("a sliding window counts whole packets, and {rate} does not"),
                "write a rate such as 100/min or 1/2s, or use the meter token-bucket",
            );
            Invalid::at("rate", problem)
        })
    }

    fn required_peak_rate(&self) -> Result<&Rate, Invalid> {
        self.peak_rate.as_ref().ok_or_else(|| {
            let problem = Problem::new(
                "the meter trtcm needs a peak rate",
                "add peak_rate, or --peak-rate, at or above the rate",
            );
            Invalid::at("meter", problem)
        })
    }
}

fn derived_capacity(rate: &Rate, cost: u64, is_queued: bool) -> u64 {
    let wanted = match rate.unit {
        Unit::Tokens => rate.over(Duration::from_secs(1)).max(rate.count).max(cost),
        Unit::Bytes if rate.long_period().is_some() => rate.count.max(MIN_DEFAULT_BYTES),
        Unit::Bytes => rate.over(byte_depth(is_queued)).max(MIN_DEFAULT_BYTES),
    };
    wanted.min(rate.unit.max_capacity())
}
