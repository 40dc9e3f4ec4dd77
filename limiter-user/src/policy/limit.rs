//! One rate, with its capacity and cost.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, serde_as, skip_serializing_none};

use super::{Capacity, Invalid, Rate, Unit, syntax::Text};
use crate::problem::Problem;

const MAX_TOKENS: u64 = 1_000_000_000;
const MAX_BYTES: u64 = 1_000_000_000_000;

/// A dropped TCP flow can stall for a 200 ms timeout. The bucket has to hold what accrues meanwhile.
const DEFAULT_BYTE_DEPTH: Duration = Duration::from_millis(250);

/// TCP opens with ten full segments.
const MIN_DEFAULT_BYTES: u64 = 15_000;

/// Who shares one bucket.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub enum Per {
    #[default]
    Source,
    Subnet,
    All,
}

impl FromStr for Per {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let found = [Self::Source, Self::Subnet, Self::All]
            .into_iter()
            .find(|per| per.to_string().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            Problem::new(
                format!("a limit cannot be per {text:?}"),
                r#"write "source", "subnet" or "all""#,
            )
        })
    }
}

impl fmt::Display for Per {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Source => "source",
            Self::Subnet => "subnet",
            Self::All => "all",
        })
    }
}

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
}

impl Limit {
    pub fn new(rate: Rate, per: Per) -> Self {
        Self { per, rate, capacity: None, cost: None }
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
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let (rate, capacity, cost) = (&self.rate, self.capacity(), self.cost());
        let refuse =
            |key, cause: String, remedy: &str| Err(Invalid::at(key, Problem::new(cause, remedy)));
        if self.capacity.and_then(|given| given.unit).is_some_and(|unit| unit != rate.unit) {
            let remedy =
                "give both in packets (1000pps and 200) or both in bytes (10mbit and 64KiB)";
            return refuse(
                "capacity",
                format!("the capacity is not in the same unit as the rate {rate}"),
                remedy,
            );
        }
        if capacity > self.max_capacity() {
            let remedy = format!("choose at most {}", self.max_capacity());
            return refuse("capacity", format!("the capacity {capacity} is too large"), &remedy);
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
        write!(f, "{} {sharers}, capacity {}", self.rate, self.capacity())?;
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
