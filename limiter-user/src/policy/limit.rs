//! One rate, with its meter, capacity and actions.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use serde_with::{serde_as, skip_serializing_none};

use super::{
    Action, Capacity, Conformance, Invalid, Meter, Period, Rate, Unit, keyword::keywords,
    syntax::Text,
};
use crate::problem::Problem;

const MAX_TOKENS: u64 = 1_000_000_000;
const MAX_BYTES: u64 = 1_000_000_000_000;

/// A dropped TCP flow can stall for a 200 ms timeout. The bucket has to hold what accrues meanwhile.
const DEFAULT_BYTE_DEPTH: Duration = Duration::from_millis(250);

/// A queue absorbs bursts in place of the bucket, which then only has to cover scheduling jitter.
const DEFAULT_SHAPED_DEPTH: Duration = Duration::from_millis(10);

const DEFAULT_MAX_DELAY: Duration = Duration::from_millis(50);

/// TCP opens with ten full segments.
const MIN_DEFAULT_BYTES: u64 = 15_000;

keywords!(
    /// Who shares one bucket.
    Per, "something that a limit can be per", {
    #[default]
    Source = "source",
    Subnet = "subnet",
    All = "all",
});

keywords!(Scope, "a scope", {
    /// One allowance across the cluster, once `serve` has joined one
    #[default]
    Cluster = "cluster",
    /// An allowance on each node
    Node = "node",
});

#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    #[serde(default)]
    pub per: Per,
    #[serde_as(as = "Text")]
    pub rate: Rate,
    #[serde_as(as = "Option<Text>")]
    pub capacity: Option<Capacity>,
    pub cost: Option<u64>,
    pub meter: Option<Meter>,
    pub conformance: Option<Conformance>,
    #[serde_as(as = "Option<Text>")]
    pub excess_capacity: Option<Capacity>,
    #[serde_as(as = "Option<Text>")]
    pub peak_rate: Option<Rate>,
    #[serde_as(as = "Option<Text>")]
    pub peak_capacity: Option<Capacity>,
    pub green: Option<Action>,
    pub yellow: Option<Action>,
    /// For what exceeds the limit, or is red.
    #[serde(alias = "red")]
    pub action: Option<Action>,
    #[serde_as(as = "Option<Text>")]
    pub max_delay: Option<Period>,
    pub scope: Option<Scope>,
}

impl Limit {
    pub fn new(rate: Rate, per: Per) -> Self {
        Self {
            per,
            rate,
            capacity: None,
            cost: None,
            meter: None,
            conformance: None,
            excess_capacity: None,
            peak_rate: None,
            peak_capacity: None,
            green: None,
            yellow: None,
            action: None,
            max_delay: None,
            scope: None,
        }
    }

    pub fn meter(&self) -> Meter {
        self.meter.unwrap_or_default()
    }

    /// For green, yellow and red.
    pub fn actions(&self) -> [Action; 3] {
        let passing = |action: Option<Action>| action.unwrap_or(Action::Pass);
        [passing(self.green), passing(self.yellow), self.action.unwrap_or(Action::Drop)]
    }

    /// Whether it is green and passes, or else is dropped.
    pub fn only_drops(&self) -> bool {
        !self.meter().has_three_colours() && self.actions()[2] == Action::Drop
    }

    pub fn scope(&self) -> Scope {
        self.scope.unwrap_or(if self.meter() == Meter::TokenBucket {
            Scope::Cluster
        } else {
            Scope::Node
        })
    }

    pub fn is_loose(&self) -> bool {
        self.conformance == Some(Conformance::Loose)
    }

    pub(super) fn may_borrow(&self) -> bool {
        self.is_loose() || matches!(self.action, Some(Action::Ecn | Action::Delay))
    }

    /// The longest that a packet waits, if this limit delays.
    pub fn max_delay(&self) -> Option<Duration> {
        (self.action == Some(Action::Delay))
            .then(|| self.max_delay.map_or(DEFAULT_MAX_DELAY, |given| given.0))
    }

    /// The tokens that a packet costs, or that a byte does under a rate in bytes.
    pub fn cost(&self) -> u64 {
        self.cost.unwrap_or(1)
    }

    /// The capacity as given, or else derived from the rate.
    pub fn capacity(&self) -> u64 {
        let derived = || match self.rate.unit {
            _ if self.meter() == Meter::SlidingWindow => self.rate.count,
            Unit::Tokens => {
                self.rate.over(Duration::from_secs(1)).max(self.rate.count).max(self.cost())
            }
            Unit::Bytes if self.max_delay().is_some() => {
                self.rate.over(DEFAULT_SHAPED_DEPTH).max(MIN_DEFAULT_BYTES)
            }
            Unit::Bytes => self.rate.over(DEFAULT_BYTE_DEPTH).max(MIN_DEFAULT_BYTES),
        };
        self.capacity.map_or_else(|| derived().min(self.max_capacity()), |given| given.amount)
    }

    fn max_capacity(&self) -> u64 {
        match self.rate.unit {
            Unit::Tokens => MAX_TOKENS,
            Unit::Bytes => MAX_BYTES,
        }
    }

    /// Checks that the parts make sense together.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        self.validate_meter()?;
        self.validate_delay()?;
        self.validate_bucket("capacity")?;
        let key = if self.meter() == Meter::Srtcm { "excess_capacity" } else { "peak_capacity" };
        self.outer().map_or(Ok(()), |outer| outer.validate_bucket(key))
    }

    fn validate_bucket(&self, capacity_key: &'static str) -> Result<(), Invalid> {
        let (rate, capacity, cost) = (&self.rate, self.capacity(), self.cost());
        let refuse =
            |key, cause: String, remedy: &str| Err(Invalid::at(key, Problem::new(cause, remedy)));
        if self.capacity.and_then(|given| given.unit).is_some_and(|unit| unit != rate.unit) {
            let remedy =
                "give both in packets (1000pps and 200) or both in bytes (10mbit and 64KiB)";
            return refuse(
                capacity_key,
                format!("the capacity is not in the same unit as the rate {rate}"),
                remedy,
            );
        }
        if capacity > self.max_capacity() {
            let remedy = format!("choose at most {}", self.max_capacity());
            return refuse(capacity_key, format!("the capacity {capacity} is too large"), &remedy);
        }
        if cost == 0 {
            return refuse(
                "cost",
                "a cost of 0 would limit nothing".into(),
                "choose a cost of at least 1",
            );
        }
        if rate.unit == Unit::Bytes && cost != 1 {
            let cause = format!(
                "a cost of {cost} has no meaning with the rate {rate}: a packet costs its size"
            );
            return refuse("cost", cause, "leave the cost out, or give the rate in packets");
        }
        if cost > capacity {
            let cause = format!(
                "a packet costs {cost} tokens and the bucket holds only {capacity}, so none could pass"
            );
            return refuse("cost", cause, "raise the capacity or lower the cost");
        }
        Ok(())
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sharers =
            if self.per == Per::All { "in total".into() } else { format!("per {}", self.per) };
        let bytes = if self.rate.unit == Unit::Bytes { " bytes" } else { "" };
        write!(f, "{} {sharers}", self.rate)?;
        if self.meter() == Meter::SlidingWindow {
            write!(f, ", in any sliding window")?;
        } else {
            let derived = if self.capacity.is_none() { " (derived)" } else { "" };
            write!(f, ", capacity {}{bytes}{derived}", self.capacity())?;
        }
        match (self.meter(), self.outer()) {
            (Meter::Srtcm, _) => write!(f, ", excess capacity {}{bytes}", self.excess_capacity())?,
            (_, Some(peak)) => {
                write!(f, ", peak {} with capacity {}{bytes}", peak.rate, peak.capacity())?
            }
            _ if self.is_loose() => write!(f, ", loose")?,
            _ => {}
        }
        if self.scope == Some(Scope::Node) {
            write!(f, ", on each node")?;
        }
        if self.cost() != 1 {
            write!(f, ", {} tokens a packet", self.cost())?;
        }
        match self.actions() {
            [green, yellow, red] if self.meter().has_three_colours() => {
                write!(f, "; green: {green}, yellow: {yellow}, red: {red}")
            }
            _ if let Some(most) = self.max_delay() => {
                write!(f, "; over it: delay by up to {}", Period(most))
            }
            [.., Action::Drop] => Ok(()),
            [.., action] => write!(f, "; over it: {action}"),
        }
    }
}
