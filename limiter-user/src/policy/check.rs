//! Refuses a limit whose settings are out of range, or make no sense together.

use std::time::Duration;

use limiter_common::layout::log::MAX_COUNT;

use super::{
    Action, Capacity, Invalid, Limit, Meter, Per, Quota, Rule, Scope, Share, Unit, written,
};
use crate::problem::Problem;

/// Keeps the debt that one packet can leave inside what a bucket's word can express.
const MAX_BORROWED_COST: u64 = 1_000_000;

/// Senders have retransmitted long before this.
const LONGEST_DELAY: Duration = Duration::from_secs(2);

impl written::Limit {
    /// The limit in effect under `rule`, or the first thing that is wrong with it.
    pub(super) fn check(&self, rule: &Rule<Self>) -> Result<Limit, Invalid> {
        if let Some(key) = self.clone().shed_unused().first() {
            let cause = format!("the meter {} has no {}", self.meter(), key.replace('_', " "));
            refuse(key, cause, "leave it out, or choose another meter")?;
        }
        let limit = self.resolve(rule)?;
        check_plans(&limit)?;
        check_meter(&limit)?;
        check_delay(&limit)?;
        check_share(&limit)?;
        check_bucket(&limit.quota(), limit.cost(), "capacity", self.capacity)?;
        if let Some(outer) = limit.outer_quota() {
            let (key, given) = match limit.meter {
                Meter::Srtcm { .. } => ("excess_capacity", self.excess_capacity),
                _ => ("peak_capacity", self.peak_capacity),
            };
            check_bucket(&outer, limit.cost(), key, given)?;
        }
        Ok(limit)
    }
}

fn check_plans(limit: &Limit) -> Result<(), Invalid> {
    if limit.per != Per::Customer {
        Ok(())
    } else if !matches!(limit.meter, Meter::TokenBucket { .. }) {
        refuse("meter", "a customer's plan is a token bucket".into(), "leave the meter out")
    } else if limit.rate.unit != Unit::Bytes {
        let cause = format!("plans are in bits or bytes, and the rate {} is not", limit.rate);
        refuse("rate", cause, "write one such as 5mbit, for the addresses that are in no row")
    } else if limit.written.scope == Some(Scope::Cluster) {
        let cause = "a customer's plan cannot be shared by a cluster".into();
        refuse("scope", cause, "leave it out, and route each customer through one node")
    } else {
        Ok(())
    }
}

fn check_meter(limit: &Limit) -> Result<(), Invalid> {
    const USE_A_BUCKET: &str = "use the meter token-bucket, which has no such limit";
    let rate = &limit.rate;
    let may_borrow = limit.is_loose() || matches!(limit.action, Action::Ecn | Action::Delay);
    match &limit.meter {
        Meter::SlidingWindow { count, .. } if *count > MAX_COUNT.into() => refuse(
            "rate",
            format!("a sliding window holds at most {MAX_COUNT} packets, and {rate} has more"),
            USE_A_BUCKET,
        ),
        Meter::Trtcm { peak: Quota { rate: peak, .. }, .. }
            if peak.unit != rate.unit || peak.per_second() < rate.per_second() =>
        {
            refuse(
                "peak_rate",
                format!("the peak rate {peak} is not at or above the rate {rate}"),
                "raise it, and give both in the same unit",
            )
        }
        meter if limit.written.scope == Some(Scope::Cluster) && limit.scope() != Scope::Cluster => {
            let cause = format!("the meter {} cannot be shared by a cluster", meter.kind());
            refuse("scope", cause, USE_A_BUCKET)
        }
        _ if may_borrow && limit.cost() > MAX_BORROWED_COST => refuse(
            "cost",
            format!("a cost of {} is too much to borrow", limit.cost()),
            &format!("choose at most {MAX_BORROWED_COST}"),
        ),
        _ => Ok(()),
    }
}

fn check_share(limit: &Limit) -> Result<(), Invalid> {
    match limit.written.share {
        Some(_) if !limit.per.is_shared() => refuse(
            "share",
            format!("each {} has this limit to itself, so there is nothing to share", limit.per),
            "leave it out, or add per = \"all\" or per = \"subnet\"",
        ),
        Some(Share::Fair) if !limit.can_be_fair() => refuse(
            "share",
            "only a token bucket that drops or delays can be shared fairly".into(),
            "leave it out, or use the meter token-bucket and the action drop",
        ),
        _ => Ok(()),
    }
}

fn check_delay(limit: &Limit) -> Result<(), Invalid> {
    match limit.max_delay() {
        None if limit.actions().contains(&Action::Delay) => refuse(
            "meter",
            format!("the meter {} cannot delay packets", limit.meter.kind()),
            "use the meter token-bucket, or another action",
        ),
        None if limit.written.max_delay.is_some() => refuse(
            "max_delay",
            "a longest delay needs the action delay".into(),
            "add that action, or leave it out",
        ),
        Some(most) if most > LONGEST_DELAY => {
            refuse("max_delay", format!("a delay of {most:?} is too long"), "choose at most 2s")
        }
        _ => Ok(()),
    }
}

/// `key` is the setting that sizes this bucket, and `given` is what was written there.
fn check_bucket(
    Quota { rate, capacity }: &Quota,
    cost: u64,
    key: &'static str,
    given: Option<Capacity>,
) -> Result<(), Invalid> {
    if given.and_then(|given| given.unit).is_some_and(|unit| unit != rate.unit) {
        return refuse(
            key,
            format!("the capacity is not in the same unit as the rate {rate}"),
            "give both in packets (1000pps and 200) or both in bytes (10mbit and 64KiB)",
        );
    }
    if *capacity > rate.unit.max_capacity() {
        let remedy = format!("choose at most {}", rate.unit.max_capacity());
        return refuse(key, format!("the capacity {capacity} is too large"), &remedy);
    }
    if cost == 0 {
        let cause = "a cost of 0 would limit nothing".into();
        return refuse("cost", cause, "choose a cost of at least 1");
    }
    if rate.unit == Unit::Bytes && cost != 1 {
        let cause = format!(
            "a cost of {cost} has no meaning with the rate {rate}: a packet costs its size"
        );
        return refuse("cost", cause, "leave the cost out, or give the rate in packets");
    }
    if cost > *capacity {
        let cause = format!(
            "a packet costs {cost} tokens and the bucket holds only {capacity}, so none could pass"
        );
        return refuse("cost", cause, "raise the capacity or lower the cost");
    }
    Ok(())
}

fn refuse(key: &'static str, cause: String, remedy: &str) -> Result<(), Invalid> {
    Err(Invalid::at(key, Problem::new(cause, remedy)))
}
