//! The meters, each with its own settings.

use std::time::Duration;

use super::{Action, Rate, Scope, Share, keyword::keywords};

/// A dropped TCP flow can stall for a 200 ms timeout. The bucket has to hold what accrues meanwhile.
const DEFAULT_BYTE_DEPTH: Duration = Duration::from_millis(250);

/// A queue absorbs bursts in place of the bucket, which then only has to cover scheduling jitter.
const DEFAULT_SHAPED_DEPTH: Duration = Duration::from_millis(10);

/// TCP opens with ten full segments.
pub(super) const MIN_DEFAULT_BYTES: u64 = 15_000;

pub(super) fn byte_depth(is_queued: bool) -> Duration {
    if is_queued { DEFAULT_SHAPED_DEPTH } else { DEFAULT_BYTE_DEPTH }
}

keywords!(MeterKind, "a meter", {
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

impl MeterKind {
    pub fn has_three_colours(self) -> bool {
        matches!(self, Self::Srtcm | Self::Trtcm)
    }
}

/// How traffic is measured against a limit's rate. Capacities are in the unit of that rate.
#[derive(Clone, Debug, PartialEq)]
pub enum Meter {
    TokenBucket {
        capacity: u64,
        cost: u64,
        conformance: Conformance,
        scope: Scope,
        share: Share,
        /// The longest that a packet waits. Present exactly when the limit's action is to delay.
        max_delay: Option<Duration>,
    },
    /// At most `count` packets in any `length` of time.
    SlidingWindow {
        count: u64,
        length: Duration,
    },
    Srtcm {
        capacity: u64,
        excess_capacity: u64,
        cost: u64,
        green: Action,
        yellow: Action,
    },
    Trtcm {
        capacity: u64,
        peak: Quota,
        cost: u64,
        green: Action,
        yellow: Action,
    },
}

/// The size of one bucket, and how fast it refills.
#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub rate: Rate,
    pub capacity: u64,
}

impl Meter {
    pub fn kind(&self) -> MeterKind {
        match self {
            Self::TokenBucket { .. } => MeterKind::TokenBucket,
            Self::SlidingWindow { .. } => MeterKind::SlidingWindow,
            Self::Srtcm { .. } => MeterKind::Srtcm,
            Self::Trtcm { .. } => MeterKind::Trtcm,
        }
    }
}
