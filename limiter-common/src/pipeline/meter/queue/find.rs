//! Finds the backlog that a packet meets at one bucket, and its pace.

use crate::{
    host::Host,
    layout::{key::stir, plan::BucketPlan, queueing::HASHED_BACKLOGS, slot::LIMIT_PLACES},
    meter::account,
    parse::Packet,
    pipeline::{
        customers,
        meter::attempt::{Charge, Place},
        share,
    },
    sharing::pace::{Period, weighted},
    step::{apply, step},
};

/// For a total that is shared fairly.
#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn steer(host: &impl Host, plan: &BucketPlan, balance: i64, now: u64) -> Option<()> {
    let shares = host.shares(place_of(plan))?;
    let steered_at = shares.steered_at.get();
    if now < steered_at + plan.queue.period || !shares.steered_at.replace(steered_at, now) {
        return None;
    }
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
    Some(())
}

/// A bucket with tokens has none, but a sender's share of it may.
#[inline(always)]
pub(super) fn has_backlog(plan: &BucketPlan, charge: &Charge) -> bool {
    plan.queue.is_fair != 0 || (plan.queue.is_managed != 0 && charge.waits)
}

/// Notes it in the charge.
#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn backlog(
    host: &impl Host,
    packet: &Packet,
    plan: &BucketPlan,
    charge: &mut Charge,
    now: u64,
) -> Option<()> {
    charge.place = match plan.queue.is_fair {
        0 => of_bucket(host, packet, plan, charge)?,
        _ => of_share(host, packet, plan, now)?,
    };
    Some(())
}

#[inline(always)]
fn of_bucket(
    host: &impl Host,
    packet: &Packet,
    plan: &BucketPlan,
    charge: &Charge,
) -> Option<Place> {
    let tag = if plan.is_total { plan.total_hash } else { charge.key.hash.0 };
    let (index, is_own) = look_up(host, tag)?;
    if !is_own {
        take_over(host, index, tag, 0)?;
    }
    let debt = charge.weighing.balance.min(0).unsigned_abs();
    let (pace, length) = match charge.is_account() {
        true => (packet.customer.pace, account::time_of(debt)),
        false => (plan.queue.pace, plan.time_to_accrue.read(debt)),
    };
    Some(Place { tag, pace, length, index, vacancy: 0 })
}

/// A forged flood would bring a fresh share with each packet. So a sender gets a backlog of its own
/// only once it has had a packet admitted, and until then waits with the other newcomers.
#[inline(always)]
fn of_share(host: &impl Host, packet: &Packet, plan: &BucketPlan, now: u64) -> Option<Place> {
    let sender = match customers::is_customer(host, packet) {
        true => customers::hash(host, &packet.customer),
        false => share::sender::hash_of(host, &packet.origin),
    };
    let tag = stir(plan.total_hash, sender.0);
    let (own, is_own) = look_up(host, tag)?;
    let pace = host.shares(place_of(plan))?.pace.get();
    let (index, vacancy, pace) = match is_own {
        true if is_by_plan(host, plan) => {
            let pace = weighted(pace, packet.customer.pace, host.settings().customers.slowest_pace);
            (own, 0, pace.min(plan.queue.slowest_pace))
        }
        true => (own, 0, pace),
        false => (place_of(plan), own, plan.queue.pace_of_newcomers(pace)),
    };
    let length = host.backlog(index)?.ends_at.get().saturating_sub(now);
    Some(Place { tag, pace, length, index, vacancy })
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
