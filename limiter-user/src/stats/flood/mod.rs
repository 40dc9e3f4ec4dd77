//! Floods: shared limits that are refusing packets, and what can be told of whoever drains them.

mod evidence;
mod marks;
mod tracker;

pub use marks::Marks;
use serde::Serialize;
pub use tracker::FloodTracker;

use crate::{
    plan::RuleId,
    policy::{Direction, Per, Share},
};

/// The total limit of one rule, or its limit per subnet or destination, while it is overrun.
#[derive(Clone, Debug, Serialize)]
pub struct Flood {
    pub rule: String,
    pub direction: Direction,
    pub per: Per,
    /// The limit's rate. Where the counters cannot tell two limits apart, it is "A or B".
    pub rate: String,
    pub share: Share,
    /// The limit stands at the top of the policy, and this is only one rule's part of its flood.
    #[serde(skip)]
    pub is_overall: bool,
    /// The limit is first-come only because its policy says so.
    #[serde(skip)]
    pub could_be_fair: bool,
    /// The limit delays, in fair shares.
    #[serde(skip)]
    pub is_queued: bool,
    pub dry_run: bool,
    /// True in the last report of a flood, and in no other.
    pub ended: bool,
    /// How long it has lasted. Unknown if a first-come limit was overrun before anyone looked.
    pub seconds: Option<f64>,
    pub refused_per_second: Rates,
    /// The most packets a second that this reader has seen refused.
    #[serde(skip)]
    pub peak: f64,
    pub senders: Senders,
    pub marks: Marks,
    /// The share of known sources' packets that passes, from 0 to 1, if they send any.
    pub known_passing: Option<f64>,
}

impl Flood {
    pub fn rule_id(&self) -> RuleId {
        RuleId::named(self.direction, &self.rule)
    }

    pub fn drains(&self, rule: &RuleId, per: Per) -> bool {
        (rule.name_in_floods(), rule.direction, per) == (Some(&self.rule), self.direction, self.per)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Rates {
    pub packets: f64,
    pub bits: f64,
}

/// Who sends most of what is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Senders {
    /// Each address is seen once.
    Forged,
    /// The addresses of known sources, from other distances.
    Impostors,
    /// Addresses that are not known, and keep sending.
    Repeating,
    Known,
    /// There are too few samples, or none, as under a first-come limit.
    Unclear,
}

impl From<Senders> for &str {
    fn from(senders: Senders) -> Self {
        match senders {
            Senders::Forged => "forged",
            Senders::Impostors => "impostors",
            Senders::Repeating => "repeating",
            Senders::Known => "known",
            Senders::Unclear => "unclear",
        }
    }
}
