//! Which limit, if any, holds one address back.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    BucketStatus, Flood, FloodTracker, Reading, RuleStatus, Sources, Traffic, Usage,
    service::{Observation, Service},
};
use crate::{
    attachment::State,
    kernel::now,
    plan::RuleId,
    policy::{Limit, Per},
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
    /// Its customer's so far, if it has one.
    pub usage: Option<Usage>,
    pub service: Option<Service>,
}

impl Lately {
    pub fn observe(state: &State, address: IpAddr) -> Result<Self> {
        let customer = state.policy().customer_of(address.into());
        let observation = customer.map(|its| Observation::begin(state, its)).transpose()?;
        let read = || (Instant::now(), Sources::of(state).merged().of_address(address.into()));
        let (tracker, (started, before)) =
            (FloodTracker::new(state.view(), "IFACE", now()), read());
        std::thread::sleep(if customer.is_some() { SAMPLE_OF_A_CUSTOMER } else { SAMPLE });
        let (floods, (ended, so_far)) = (tracker.conclude(state.view()), read());
        let sent = so_far.map(|after| before.map_or(after, |before| after.since(&before)));
        let service = observation.map(Observation::end).transpose()?;
        let usage = customer.map(|its| anyhow::Ok(state.usage()?.of(its.name))).transpose()?;
        Ok(Self { so_far, sent, elapsed: ended - started, floods, usage, service })
    }

    fn has_customer_lost(&self) -> bool {
        self.service.as_ref().is_some_and(|its| its.down.loss + its.up.loss > 0.0)
    }

    fn has_lost(&self, drops: fn(&Reading) -> Traffic) -> bool {
        self.sent.is_some_and(|sent| drops(&sent).packets > 0)
    }

    pub fn has_blameless_drops(&self) -> bool {
        self.has_lost(Reading::blameless_drops)
    }
}

pub enum Verdict<'a> {
    Within,
    /// All that it sends meets drop rules, of which this is the last.
    Dropped(&'a RuleStatus<'a>),
    OverItsOwn(&'a RuleStatus<'a>, &'a BucketStatus),
    /// It is losing packets to a limit per flow or destination, whose bucket an address cannot name.
    OverAnother(&'a RuleStatus<'a>, &'a Limit),
    Drained(&'a RuleStatus<'a>, &'a BucketStatus, Option<&'a Flood>),
}

impl<'a> Verdict<'a> {
    /// Names the limit that refuses it: its own if it is to blame, or else a shared one.
    pub fn of(rules: &'a [RuleStatus<'a>], lately: &'a Lately) -> Self {
        let enforced = || rules.iter().filter(|status| !status.rule.dry_run);
        let incoming = || enforced().filter(|status| status.direction.is_ingress());
        if let Some(last) = incoming().next_back().filter(|last| !last.rule.looks_past_the_source())
            && incoming().all(|status| status.rule.drops_all())
        {
            return Self::Dropped(last);
        }
        let is_own_ample =
            |status: &&RuleStatus| status.own_bucket().is_none_or(|its| its.fullness() > 0.5);
        let limits =
            enforced().flat_map(|status| status.limits.iter().map(move |its| (status, *its)));
        let mut refusing = limits.filter(|(status, limit)| match limit.per {
            Per::Flow => {
                lately.has_lost(Reading::own_drops) && enforced().all(|its| is_own_ample(&its))
            }
            Per::Destination => {
                let id = RuleId::named(status.direction, &status.rule.name);
                lately.has_blameless_drops()
                    && !lately.has_lost(Reading::own_drops)
                    && lately.floods.iter().any(|flood| flood.drains(&id, limit.per))
            }
            _ => false,
        });
        if let Some((status, limit)) = refusing.next() {
            return Self::OverAnother(status, limit);
        }
        let own = enforced().filter_map(|status| Some((status, status.own_bucket()?)));
        if let Some((status, bucket)) = own.min_by(|a, b| a.1.fullness().total_cmp(&b.1.fullness()))
            && (lately.has_lost(Reading::own_drops)
                || !bucket.wait.is_zero()
                || (lately.has_customer_lost() && bucket.fullness() < 0.5))
        {
            return Self::OverItsOwn(status, bucket);
        }
        let drained = enforced().find_map(|status| {
            let (bucket, flood) = status.drained(&lately.floods)?;
            Some(Self::Drained(status, bucket, flood))
        });
        drained.unwrap_or(Self::Within)
    }
}
