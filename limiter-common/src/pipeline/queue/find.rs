//! Finds the backlog that a packet meets at one bucket, and its pace.

use super::{Place, has_backlog};
use crate::{
    layout::{key::stir, plan::BucketPlan, queueing::HASHED_BACKLOGS, slot::LIMIT_PLACES},
    meter::account::TICK_BITS,
    pipeline::{Host, Progress, Work, customers, share},
    sharing::pace::{Period, weighted},
};

#[inline(always)]
pub(in crate::pipeline) fn steer(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, now) = (work.plan(host), work.now);
    let shares = host.shares(place_of(plan)).filter(|_| plan.queue.is_fair != 0)?;
    let steered_at = shares.steered_at.get();
    if now < steered_at + plan.queue.period || !shares.steered_at.replace(steered_at, now) {
        return Some(Progress::Continue);
    }
    let balance = work.charge().balance;
    let time = plan.time_to_accrue.read(balance.unsigned_abs());
    let period = Period {
        elapsed: now - steered_at,
        debt: if balance < 0 { time as i64 } else { -(time.min(plan.queue.slack) as i64) },
        earlier_debt: shares.debt.get() as i64,
        since_held: now.saturating_sub(shares.held_at.get()),
    };
    let spread = if is_by_plan(host, plan) { host.settings().customers.spread } else { 1 };
    shares.pace.set(plan.queue.steer(shares.pace.get(), &period, spread));
    shares.debt.set(period.debt as u64);
    Some(Progress::Continue)
}

/// Gives nothing if there is none.
#[inline(always)]
pub(in crate::pipeline) fn find(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let plan = has_backlog(host, work).then(|| work.plan(host))?;
    if plan.queue.is_fair != 0 {
        return find_share(host, work, plan);
    }
    let tag = if plan.is_total { plan.total_hash } else { work.charge().key.hash.0 };
    let (index, is_own) = look_up(host, tag)?;
    let debt = work.charge().balance.min(0).unsigned_abs();
    let (pace, length) = match customers::has_account(host, work, plan) {
        true => (work.customer.pace, debt >> TICK_BITS),
        false => (plan.queue.pace, plan.time_to_accrue.read(debt)),
    };
    work.charge().place = Place { tag, pace, length, index, vacancy: 0 };
    if !is_own {
        take_over(host, index, tag, 0)?;
    }
    Some(Progress::Continue)
}

/// A forged flood would bring a fresh share with each packet. So a sender gets a backlog of its own
/// only once it has had a packet admitted, and until then waits with the other newcomers.
#[inline(always)]
fn find_share(host: &impl Host, work: &mut Work, plan: &BucketPlan) -> Option<Progress> {
    let sender = match host.settings().has_customers() && work.customer.account != 0 {
        true => customers::hash(host, work),
        false => share::hash_source(host, work),
    };
    let tag = stir(plan.total_hash, sender.0);
    let (own, is_own) = look_up(host, tag)?;
    let pace = host.shares(place_of(plan))?.pace.get();
    let (index, vacancy, pace) = match is_own {
        true if is_by_plan(host, plan) => {
            let pace = weighted(pace, work.customer.pace, host.settings().customers.slowest_pace);
            (own, 0, pace.min(plan.queue.slowest_pace))
        }
        true => (own, 0, pace),
        false => (place_of(plan), own, plan.queue.pace_of_newcomers(pace)),
    };
    let length = host.backlog(index)?.ends_at.get().saturating_sub(work.now);
    work.charge().place = Place { tag, pace, length, index, vacancy };
    Some(Progress::Continue)
}

/// Plans are in bytes, so they do not weigh on a total in packets.
#[inline(always)]
fn is_by_plan(host: &impl Host, plan: &BucketPlan) -> bool {
    host.settings().has_customers() && plan.queue.is_managed != 0
}

#[inline(always)]
pub(super) fn place_of(plan: &BucketPlan) -> u32 {
    u32::from(plan.limit_id) % LIMIT_PLACES as u32
}

/// The tag's own backlog, or else the one of its pair that has been empty for longer.
#[inline(always)]
fn look_up(host: &impl Host, tag: u64) -> Option<(u32, bool)> {
    let index = LIMIT_PLACES as u32 + (tag >> 32) as u32 % HASHED_BACKLOGS;
    let (first, second) = (host.backlog(index)?, host.backlog(index ^ 1)?);
    Some(if first.tag.get() == tag {
        (index, true)
    } else if second.tag.get() == tag {
        (index ^ 1, true)
    } else {
        (index ^ u32::from(second.ends_at.get() < first.ends_at.get()), false)
    })
}

#[inline(always)]
pub(super) fn take_over(host: &impl Host, index: u32, tag: u64, ends_at: u64) -> Option<()> {
    let backlog = host.backlog(index)?;
    backlog.tag.set(tag);
    backlog.ends_at.set(ends_at);
    backlog.light_until.set(0);
    backlog.long_since.set(0);
    Some(())
}
