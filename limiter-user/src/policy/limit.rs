//! One checked limit: a rate, its meter and its action, with every default filled in.

use std::{fmt, time::Duration};

use super::{
    Action, Conformance, Meter, Per, Period, Quota, Rate, Scope, Share, Unit,
    meter::{MIN_DEFAULT_BYTES, byte_depth},
    written,
};

/// To change one, change its [`Draft`](super::Draft) and check that again.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub per: Per,
    pub rate: Rate,
    pub meter: Meter,
    /// For what exceeds the limit, or is red. It may come from the rule.
    pub action: Action,
    /// What the operator gave, so that a new rate derives the rest afresh.
    pub(super) written: written::Limit,
}

impl Limit {
    /// The largest burst that is within the limit, or green.
    pub fn capacity(&self) -> u64 {
        match self.meter {
            Meter::TokenBucket { capacity, .. }
            | Meter::Srtcm { capacity, .. }
            | Meter::Trtcm { capacity, .. } => capacity,
            Meter::SlidingWindow { count, .. } => count,
        }
    }

    /// The tokens that a packet costs, or that a byte does under a rate in bytes.
    pub fn cost(&self) -> u64 {
        match self.meter {
            Meter::TokenBucket { cost, .. }
            | Meter::Srtcm { cost, .. }
            | Meter::Trtcm { cost, .. } => cost,
            Meter::SlidingWindow { .. } => 1,
        }
    }

    /// The first bucket, which every meter has.
    pub fn quota(&self) -> Quota {
        Quota { rate: self.rate.clone(), capacity: self.capacity() }
    }

    /// The second bucket of a three-colour meter, which admits green and yellow: the peak bucket
    /// of trTCM, or the committed and excess buckets of srTCM as one.
    pub fn outer_quota(&self) -> Option<Quota> {
        match &self.meter {
            Meter::TokenBucket { .. } | Meter::SlidingWindow { .. } => None,
            Meter::Srtcm { capacity, excess_capacity, .. } => {
                Some(Quota { capacity: capacity.saturating_add(*excess_capacity), ..self.quota() })
            }
            Meter::Trtcm { peak, .. } => Some(peak.clone()),
        }
    }

    /// For green, yellow and red.
    pub fn actions(&self) -> [Action; 3] {
        match self.meter {
            Meter::TokenBucket { .. } | Meter::SlidingWindow { .. } => {
                [Action::Pass, Action::Pass, self.action]
            }
            Meter::Srtcm { green, yellow, .. } | Meter::Trtcm { green, yellow, .. } => {
                [green, yellow, self.action]
            }
        }
    }

    /// The bucket beyond which packets are dropped or slowed. Nothing, if they are only given a DSCP
    /// or let through.
    pub fn ceiling(&self) -> Option<Quota> {
        let slows = |action| matches!(action, Action::Drop | Action::Delay | Action::Ecn);
        match self.actions().map(slows) {
            [_, true, _] => Some(self.quota()),
            [.., true] => Some(self.outer_quota().unwrap_or_else(|| self.quota())),
            _ => None,
        }
    }

    pub fn has_three_colours(&self) -> bool {
        self.meter.kind().has_three_colours()
    }

    /// Whether a packet either passes unchanged or is dropped.
    pub fn only_drops(&self) -> bool {
        !self.has_three_colours() && self.action == Action::Drop
    }

    /// Whether it is a token bucket that only drops.
    pub fn is_policer(&self) -> bool {
        matches!(self.meter, Meter::TokenBucket { .. }) && self.only_drops()
    }

    pub fn scope(&self) -> Scope {
        if let Meter::TokenBucket { scope, .. } = self.meter { scope } else { Scope::Node }
    }

    /// A token bucket that several sources draw on can be shared fairly if it drops or delays.
    pub fn can_be_fair(&self) -> bool {
        self.per.is_shared()
            && matches!(self.meter, Meter::TokenBucket { .. })
            && (self.only_drops() || self.max_delay().is_some())
    }

    /// Nothing, for a limit that each source has to itself.
    pub fn share(&self) -> Option<Share> {
        match self.meter {
            _ if !self.per.is_shared() => None,
            Meter::TokenBucket { share, .. } if self.can_be_fair() => Some(share),
            _ => Some(Share::FirstCome),
        }
    }

    /// The same limit, with no regard for who is known.
    pub fn first_come(&self) -> Self {
        let mut limit = self.clone();
        if let Meter::TokenBucket { share, .. } = &mut limit.meter {
            *share = Share::FirstCome;
        }
        limit
    }

    /// Whether it drops, and serves known sources first.
    pub fn is_fair(&self) -> bool {
        self.share() == Some(Share::Fair) && self.only_drops()
    }

    /// Whether it delays, and each sender waits only for its own share.
    pub fn shares_its_queue(&self) -> bool {
        self.share() == Some(Share::Fair) && self.max_delay().is_some()
    }

    /// Whether each flow has a backlog of its own, which is kept short. A rate in packets counts
    /// requests and not a link, so its queue is left as it is.
    pub fn manages_its_queue(&self) -> bool {
        self.max_delay().is_some() && self.rate.unit == Unit::Bytes
    }

    /// How a customer's capacity follows from its plan: a time of the rate, and the fewest bytes.
    pub fn capacity_of_plans(&self) -> (Duration, u64) {
        match self.written.capacity {
            Some(given) => (Duration::ZERO, given.amount),
            None => (byte_depth(self.max_delay().is_some()), MIN_DEFAULT_BYTES),
        }
    }

    /// A burst would wait in the modem, ahead of everyone, so a derived one is kept to 10 ms or one `frame`.
    pub(super) fn fit_to_a_modem(&mut self, frame: u64) {
        let is_derived = self.written.capacity.is_none() && self.rate.long_period().is_none();
        if let (true, Meter::TokenBucket { capacity, .. }) =
            (is_derived && self.manages_its_queue(), &mut self.meter)
        {
            *capacity = self.rate.over(byte_depth(true)).max(frame);
        }
    }

    pub fn is_loose(&self) -> bool {
        matches!(self.meter, Meter::TokenBucket { conformance: Conformance::Loose, .. })
    }

    /// The longest that a packet waits, if this limit delays.
    pub fn max_delay(&self) -> Option<Duration> {
        if let Meter::TokenBucket { max_delay, .. } = self.meter { max_delay } else { None }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sharers =
            if self.per == Per::All { "in total".into() } else { format!("per {}", self.per) };
        let bytes = if self.rate.unit == Unit::Bytes { " bytes" } else { "" };
        let derived = if self.written.capacity.is_none() { " (derived)" } else { "" };
        let capacity = format!("capacity {}{bytes}{derived}", self.capacity());
        match self.per {
            Per::Customer => {
                write!(f, "each customer's plan, and {} for all others together, ", self.rate)?
            }
            _ => write!(f, "{} {sharers}, ", self.rate)?,
        }
        match &self.meter {
            Meter::TokenBucket { .. } if self.is_loose() => write!(f, "{capacity}, loose")?,
            Meter::TokenBucket { .. } => write!(f, "{capacity}")?,
            Meter::SlidingWindow { .. } => write!(f, "in any sliding window")?,
            Meter::Srtcm { excess_capacity, .. } => {
                write!(f, "{capacity}, excess capacity {excess_capacity}{bytes}")?
            }
            Meter::Trtcm { peak, .. } => {
                write!(f, "{capacity}, peak {} with capacity {}{bytes}", peak.rate, peak.capacity)?
            }
        }
        match self.share() {
            _ if self.shares_its_queue() => write!(f, ", in fair shares")?,
            Some(Share::Fair) => write!(f, ", known sources first")?,
            Some(Share::FirstCome) if self.can_be_fair() => write!(f, ", first come")?,
            _ => {}
        }
        if self.written.scope == Some(Scope::Node) {
            write!(f, ", on each node")?;
        }
        if self.cost() != 1 {
            write!(f, ", {} tokens a packet", self.cost())?;
        }
        match self.actions() {
            [green, yellow, red] if self.has_three_colours() => {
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
