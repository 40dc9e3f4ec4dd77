//! One rate, with its capacity and cost.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as, skip_serializing_none};

use super::{Capacity, Rate, Unit};
use crate::problem::Problem;

const MAX_TOKENS: u64 = 1_000_000_000;
const MAX_BYTES: u64 = 1_000_000_000_000;

/// A dropped TCP flow can stall for a 200 ms timeout. The bucket has to hold what accrues meanwhile.
const DEFAULT_BYTE_DEPTH: Duration = Duration::from_millis(250);

/// TCP opens with ten full segments.
const MIN_DEFAULT_BYTES: u64 = 15_000;

#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    #[serde_as(as = "DisplayFromStr")]
    pub rate: Rate,
    #[serde_as(as = "Option<DisplayFromStr>")]
    pub capacity: Option<Capacity>,
    pub cost: Option<u64>,
}

impl Limit {
    pub fn new(rate: Rate) -> Self {
        Self { rate, capacity: None, cost: None }
    }

    /// The tokens that a packet costs, or that a byte does under a rate in bytes.
    pub fn cost(&self) -> u64 {
        self.cost.unwrap_or(1)
    }

    /// The capacity as given, or else derived from the rate.
    pub fn capacity(&self) -> u64 {
        let derived = || match self.rate.unit {
            Unit::Tokens => {
                self.rate.over(Duration::from_secs(1)).max(self.rate.count).max(self.cost())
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
    pub fn validate(&self) -> Result<(), Problem> {
        let (rate, capacity, cost) = (&self.rate, self.capacity(), self.cost());
        let (cause, remedy) = if self
            .capacity
            .and_then(|given| given.unit)
            .is_some_and(|unit| unit != rate.unit)
        {
            (
                format!("the capacity is not in the same unit as the rate {rate}"),
                "give both in packets (1000pps and 200) or both in bytes (10mbit and 64KiB)".into(),
            )
        } else if capacity > self.max_capacity() {
            (
                format!("the capacity {capacity} is too large"),
                format!("choose at most {}", self.max_capacity()),
            )
        } else if cost == 0 {
            ("a cost of 0 would limit nothing".into(), "choose a cost of at least 1".into())
        } else if rate.unit == Unit::Bytes && cost != 1 {
            (
                format!(
                    "a cost of {cost} has no meaning with the rate {rate}: a packet costs its size"
                ),
                "leave the cost out, or give the rate in packets".into(),
            )
        } else if cost > capacity {
            (
                format!(
                    "a packet costs {cost} tokens and the bucket holds only {capacity}, so none could pass"
                ),
                "raise the capacity or lower the cost".into(),
            )
        } else {
            return Ok(());
        };
        Err(Problem { cause, remedy, is_usage: false })
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} per source, capacity {}", self.rate, self.capacity())?;
        if self.rate.unit == Unit::Bytes {
            write!(f, " bytes")?;
        }
        if self.capacity.is_none() {
            write!(f, " (derived)")?;
        }
        if self.cost() != 1 {
            write!(f, ", {} tokens a packet", self.cost())?;
        }
        Ok(())
    }
}
