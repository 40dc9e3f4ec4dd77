//! Which limit, if any, holds one address back.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use serde::Serialize;
use serde_with::{DisplayFromStr, serde_as};

use super::{
    BucketStatus, Flood, FloodTracker, Level, Reading, RuleStatus, Service, Sources, Traffic,
};
use crate::{
    attachment::State,
    kernel::now,
    plan::RuleId,
    policy::{Direction, Per, Rate, Rule},
};

const SAMPLE: Duration = Duration::from_millis(100);

/// Long enough for some drops of a flow that heeds them.
const SAMPLE_OF_A_CUSTOMER: Duration = Duration::from_secs(1);

/// A flooder's bucket holds a few tokens at many instants, so one look would not give it away.
pub struct Lately {
    pub so_far: Option<Reading>,
    /// During `elapsed`.
    pub sent: Option<Reading>,
    pub elapsed: Duration,
    pub floods: Vec<Flood>,
}

impl Lately {
    pub fn observe(state: &State, address: IpAddr, is_a_customer: bool) -> Self {
        let read = || (Instant::now(), Sources::of(state).merged().of_address(address.into()));
        let tracker = FloodTracker::new(state.view(), "IFACE", now());
        let (started, before) = read();
        std::thread::sleep(if is_a_customer { SAMPLE_OF_A_CUSTOMER } else { SAMPLE });
        let floods = tracker.conclude(state.view());
        let (ended, so_far) = read();
        let sent = so_far.map(|after| before.map_or(after, |before| after.since(&before)));
        Self { so_far, sent, elapsed: ended - started, floods }
    }

    fn has_lost(&self, drops: fn(&Reading) -> Traffic) -> bool {
        self.sent.is_some_and(|sent| drops(&sent).packets > 0)
    }

    pub fn has_collateral_drops(&self) -> bool {
        self.has_lost(Reading::collateral_drops)
    }
}

pub enum Verdict<'a> {
    /// It meets no limit that is enforced.
    Unlimited,
    Within,
    /// All that it sends meets drop rules, of which this is the last.
    Dropped(&'a Rule),
    /// Its customer has a rate of 0.
    Suspended(NamedLimit<'a>),
    OverItsOwn(NamedLimit<'a>),
    /// It is losing packets to a limit per flow or destination, whose bucket an address cannot name.
    OverAnother(NamedLimit<'a>),
    Drained(NamedLimit<'a>, Option<Box<Flood>>),
    /// The node of this name is full.
    HeldByNode(String),
}

#[serde_as]
#[derive(Serialize)]
pub struct NamedLimit<'a> {
    pub rule: &'a str,
    pub direction: Direction,
    pub per: Per,
    #[serde_as(as = "DisplayFromStr")]
    pub rate: Rate,
}

impl<'a> NamedLimit<'a> {
    fn of(status: &RuleStatus<'a>, per: Per, rate: &Rate) -> Self {
        Self { rule: &status.rule.name, direction: status.direction, per, rate: rate.clone() }
    }

    fn of_bucket(status: &RuleStatus<'a>, bucket: &BucketStatus) -> Self {
        Self::of(status, bucket.per, &bucket.quota.rate)
    }
}

impl<'a> Verdict<'a> {
    /// Names the limit that refuses it: its own if it is to blame, or else a shared one.
    pub fn of(rules: &[RuleStatus<'a>], lately: &Lately, service: Option<&Service>) -> Self {
        let enforced = || rules.iter().filter(|status| !status.rule.dry_run);
        let incoming = || enforced().filter(|status| status.direction.is_ingress());
        if let Some(last) = incoming().next_back().filter(|last| !last.rule.looks_past_the_source())
            && incoming().all(|status| status.rule.drops_all())
        {
            return Self::Dropped(last.rule);
        }
        let is_own_ample =
            |status: &&RuleStatus| status.own_bucket().is_none_or(|bucket| bucket.fullness() > 0.5);
        let limits =
            enforced().flat_map(|status| status.limits.iter().map(move |limit| (status, *limit)));
        let mut refusing = limits.filter(|(status, limit)| match limit.per {
            Per::Flow => {
                lately.has_lost(Reading::own_drops) && enforced().all(|other| is_own_ample(&other))
            }
            Per::Destination => {
                let id = RuleId::named(status.direction, &status.rule.name);
                lately.has_collateral_drops()
                    && !lately.has_lost(Reading::own_drops)
                    && lately.floods.iter().any(|flood| flood.drains(&id, limit.per))
            }
            _ => false,
        });
        if let Some((status, limit)) = refusing.next() {
            return Self::OverAnother(NamedLimit::of(status, limit.per, &limit.rate));
        }
        let mut buckets =
            enforced().flat_map(|status| status.buckets.iter().map(move |bucket| (status, bucket)));
        if let Some((status, bucket)) = buckets.find(|(_, bucket)| bucket.quota.rate.is_zero()) {
            return Self::Suspended(NamedLimit::of_bucket(status, bucket));
        }
        let mut holders =
            service.iter().flat_map(|service| [&service.down.held_by, &service.up.held_by]);
        let has_customer_lost =
            service.is_some_and(|service| service.down.loss + service.up.loss > 0.0);
        let own = enforced().filter_map(|status| Some((status, status.own_bucket()?)));
        if let Some((status, bucket)) = own.min_by(|a, b| a.1.fullness().total_cmp(&b.1.fullness()))
            && (lately.has_lost(Reading::own_drops)
                || !bucket.wait.is_zero()
                || (has_customer_lost && bucket.fullness() < 0.5))
        {
            return Self::OverItsOwn(NamedLimit::of_bucket(status, bucket));
        }
        let node = holders.find_map(|level| match level {
            Some(Level::Node { name, .. }) => Some(Self::HeldByNode(name.clone())),
            _ => None,
        });
        let drained = enforced().find_map(|status| {
            let (bucket, flood) = status.drained(&lately.floods)?;
            Some(Self::Drained(NamedLimit::of_bucket(status, bucket), flood.cloned().map(Box::new)))
        });
        let is_unlimited = enforced().all(|status| status.limits.is_empty());
        node.or(drained).unwrap_or(if is_unlimited { Self::Unlimited } else { Self::Within })
    }

    pub fn limit(&self) -> Option<&NamedLimit<'a>> {
        match self {
            Self::Suspended(limit)
            | Self::OverItsOwn(limit)
            | Self::OverAnother(limit)
            | Self::Drained(limit, _) => Some(limit),
            _ => None,
        }
    }
}
