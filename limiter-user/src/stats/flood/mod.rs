//! Floods: traffic that is far above its usual rate or overruns a shared limit, and what can be
//! told of whoever sends it.

mod drained;
mod evidence;
mod offer;
mod record;
mod response;
mod signature;
mod surge;
mod tracker;

use limiter_common::{layout::survey::Sample, survey::part::Part};
pub use record::{Course, FloodRecord, OpenRecord, Tally};
pub use response::Handling;
use serde::{Deserialize, Serialize};
pub use signature::Signature;
pub use tracker::FloodTracker;

use super::survey::{Rates, Samples, Stream};
use crate::{
    plan::RuleId,
    policy::{Direction, Per, Share},
};

/// Part of the format of the records of floods.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Flood {
    /// The rule that most of it meets.
    pub rule: String,
    pub direction: Direction,
    /// These three are of the shared limit that it drains, if any.
    pub per: Option<Per>,
    /// Where the counters cannot tell two limits apart, it is "A or B".
    pub rate: Option<String>,
    pub share: Option<Share>,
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
    /// How long it has lasted. Unknown if it began before anyone looked, and nothing had noted that.
    pub seconds: Option<f64>,
    /// Which part of the traffic is far above its usual rate, if any is.
    #[serde(skip)]
    pub stream: Option<Stream>,
    /// The same in words.
    pub traffic: Option<String>,
    pub usual_packets_per_second: Option<f64>,
    /// What was learned as its usual rate, because it was there from the start.
    #[serde(skip)]
    pub taken_for_usual: f64,
    pub passed_per_second: Rates,
    pub refused_per_second: Rates,
    /// The most packets a second that this reader has seen refused, and seen in all.
    #[serde(skip)]
    pub peak_refused: f64,
    #[serde(skip)]
    pub peak: f64,
    pub handling: Handling,
    /// The command that would stop what passes of it.
    pub remedy: Option<String>,
    pub senders: Senders,
    #[serde(rename = "marks")]
    pub signature: Signature,
    /// The share of known sources' packets that passes, from 0 to 1, if they send any.
    pub known_passing: Option<f64>,
    /// Tells it from the other floods that this reader has seen.
    #[serde(skip)]
    pub serial: u64,
}

impl Flood {
    pub fn drains(&self, rule: &RuleId, per: Per) -> bool {
        let limit = (Some(&*self.rule), self.direction, self.per);
        limit == (rule.name_in_floods(), rule.direction, Some(per))
    }

    pub fn size(&self) -> Rates {
        self.passed_per_second.plus(self.refused_per_second)
    }

    /// Whether a sampled packet may be one of its own.
    pub fn includes(&self, sample: &Sample) -> bool {
        let part = Stream::from(Part::of(sample));
        let fits = match self.stream {
            Some(stream) => part == stream || (stream.port.is_none() && part.kind == stream.kind),
            None => response::limit_of(sample) == self.per,
        };
        // What known clients send is theirs, and no provider's business.
        fits && sample.is(Sample::OUTGOING) != self.direction.is_ingress()
            && !sample.is(Sample::REPLY)
            && (!sample.is(Sample::KNOWN) || self.senders == Senders::Known)
    }
}

/// Who sends most of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Senders {
    /// Each address is seen once.
    Forged,
    /// The addresses of known sources, with other hop counts.
    #[serde(rename = "impostors")]
    Spoofed,
    /// Addresses that are not known, and keep sending.
    Repeating,
    Known,
    /// There are too few samples.
    #[default]
    Unclear,
}

impl Senders {
    /// With the signature of their packets.
    fn of(samples: &Samples) -> (Self, Signature) {
        let unknown = samples.only(|sample| !sample.is(Sample::KNOWN));
        let senders = if samples.all.len() < signature::LEAST_SAMPLES {
            Self::Unclear
        } else if 2 * unknown.packets() < samples.packets() {
            return (Self::Known, Signature::of(&samples.all));
        } else if unknown.share(|sample| sample.is(Sample::SPOOFED)) > 0.5 {
            Self::Spoofed
        } else if unknown.repeats() < surge::FORGED {
            Self::Forged
        } else {
            Self::Repeating
        };
        (senders, Signature::of(&unknown.all))
    }
}

impl From<Senders> for &str {
    fn from(senders: Senders) -> Self {
        match senders {
            Senders::Forged => "forged",
            Senders::Spoofed => "impostors",
            Senders::Repeating => "repeating",
            Senders::Known => "known",
            Senders::Unclear => "unclear",
        }
    }
}
