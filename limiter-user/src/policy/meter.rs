//! The kinds of meter, and what each asks of a limit.

use limiter_common::window::MAX_COUNT;

use super::{Action, Invalid, Limit, Scope, Unit, keyword::keywords};
use crate::problem::Problem;

/// Keeps the debt that one packet can leave inside what a bucket's word can express.
const MAX_BORROWED_COST: u64 = 1_000_000;

/// Senders have retransmitted long before this.
const LONGEST_DELAY: std::time::Duration = std::time::Duration::from_secs(2);

keywords!(Meter, "a meter", {
    /// A rate, with bursts up to a capacity
    #[default]
    TokenBucket = "token-bucket",
    /// At most N packets in any window, as in --rate 100/min
    SlidingWindow = "sliding-window",
    /// Three colours from one rate and two capacities (RFC 2697)
    Srtcm = "srtcm",
    /// Three colours from a committed and a peak rate (RFC 2698)
    Trtcm = "trtcm",
});

keywords!(Conformance, "a conformance", {
    /// A packet needs its whole cost
    #[default]
    Strict = "strict",
    /// A packet needs any token, and borrows the rest
    Loose = "loose",
});

impl Meter {
    pub fn has_three_colours(self) -> bool {
        matches!(self, Self::Srtcm | Self::Trtcm)
    }
}

impl Limit {
    /// Clears each setting that the meter has no use for, and gives their keys.
    pub fn shed_unused(&mut self) -> Vec<&'static str> {
        fn shed<T>(setting: &mut Option<T>, is_used: bool) -> bool {
            setting.take_if(|_| !is_used).is_some()
        }
        let meter = self.meter();
        let settings = [
            ("capacity", shed(&mut self.capacity, meter != Meter::SlidingWindow)),
            ("cost", shed(&mut self.cost, meter != Meter::SlidingWindow)),
            ("conformance", shed(&mut self.conformance, meter == Meter::TokenBucket)),
            ("excess_capacity", shed(&mut self.excess_capacity, meter == Meter::Srtcm)),
            ("peak_rate", shed(&mut self.peak_rate, meter == Meter::Trtcm)),
            ("peak_capacity", shed(&mut self.peak_capacity, meter == Meter::Trtcm)),
            ("green", shed(&mut self.green, meter.has_three_colours())),
            ("yellow", shed(&mut self.yellow, meter.has_three_colours())),
        ];
        settings.into_iter().filter_map(|(key, was_shed)| was_shed.then_some(key)).collect()
    }

    /// The second bucket of a three-colour meter: P, or else C and E together.
    pub fn outer(&self) -> Option<Self> {
        let mut outer = self.clone();
        match self.meter() {
            Meter::Trtcm => {
                (outer.rate, outer.capacity) = (self.peak_rate.clone()?, self.peak_capacity)
            }
            Meter::Srtcm => {
                let amount = self.capacity().saturating_add(self.excess_capacity());
                let unit = self.excess_capacity.and_then(|given| given.unit);
                outer.capacity = Some(super::Capacity { amount, unit });
            }
            _ => return None,
        }
        Some(outer)
    }

    pub fn excess_capacity(&self) -> u64 {
        self.excess_capacity.map_or(self.capacity(), |given| given.amount)
    }

    pub(super) fn validate_delay(&self) -> Result<(), Invalid> {
        let (key, cause, remedy) = match self.max_delay() {
            _ if self.actions().contains(&Action::Delay) && self.meter() != Meter::TokenBucket => (
                "meter",
                format!("the meter {} cannot delay packets", self.meter()),
                "use the meter token-bucket, or another action",
            ),
            None if self.max_delay.is_some() => (
                "max_delay",
                "a longest delay needs the action delay".into(),
                "add that action, or leave it out",
            ),
            Some(most) if most > LONGEST_DELAY => {
                ("max_delay", format!("a delay of {most:?} is too long"), "choose at most 2s")
            }
            _ => return Ok(()),
        };
        Err(Invalid::at(key, Problem::new(cause, remedy)))
    }

    pub(super) fn validate_meter(&self) -> Result<(), Invalid> {
        let (meter, rate) = (self.meter(), &self.rate);
        let refuse =
            |key, cause: String, remedy: &str| Err(Invalid::at(key, Problem::new(cause, remedy)));
        if let Some(key) = self.clone().shed_unused().first() {
            let cause = format!("the meter {meter} has no {}", key.replace('_', " "));
            return refuse(key, cause, "leave it out, or choose another meter");
        }
        const USE_A_BUCKET: &str = "use the meter token-bucket, which has no such limit";
        match (meter, &self.peak_rate) {
            (Meter::SlidingWindow, _) if rate.unit != Unit::Tokens || rate.window().is_none() => {
                refuse(
                    "rate",
                    format!("a sliding window counts whole packets, and {rate} does not"),
                    "write a rate such as 100/min or 1/2s, or use the meter token-bucket",
                )
            }
            (Meter::SlidingWindow, _) if rate.count > MAX_COUNT.into() => refuse(
                "rate",
                format!("a sliding window holds at most {MAX_COUNT} packets, and {rate} has more"),
                USE_A_BUCKET,
            ),
            (Meter::Trtcm, None) => refuse(
                "meter",
                "the meter trtcm needs a peak rate".into(),
                "add peak_rate, or --peak-rate, at or above the rate",
            ),
            (Meter::Trtcm, Some(peak))
                if peak.unit != rate.unit || peak.per_second() < rate.per_second() =>
            {
                refuse(
                    "peak_rate",
                    format!("the peak rate {peak} is not at or above the rate {rate}"),
                    "raise it, and give both in the same unit",
                )
            }
            _ if meter != Meter::TokenBucket && self.scope() == Scope::Cluster => refuse(
                "scope",
                format!("the meter {meter} cannot be shared by a cluster"),
                USE_A_BUCKET,
            ),
            _ if self.may_borrow() && self.cost() > MAX_BORROWED_COST => refuse(
                "cost",
                format!("a cost of {} is too much to borrow", self.cost()),
                &format!("choose at most {MAX_BORROWED_COST}"),
            ),
            _ => Ok(()),
        }
    }
}
