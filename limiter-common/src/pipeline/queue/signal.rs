//! Decides what one backlog makes of a packet: it goes ahead, waits, is marked or is dropped.

use super::{find::place_of, flow_hash, flow_index};
use crate::{
    layout::{
        counters::Reason,
        key::stir,
        plan::{BucketPlan, Hook},
        queueing::Backlog,
    },
    meter::backlog::{
        CERTAIN, LARGEST_LIGHT_PACKET, is_light, light_allowance, light_cost, time_of,
    },
    parse::Piece,
    pipeline::{Host, Progress, Work},
};

#[inline(always)]
pub(in crate::pipeline) fn judge(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, now) = (work.plan(host), work.now);
    let (length, backlog) = (work.charge().place.length, host.backlog(work.charge().place.index)?);
    if plan.queue.is_fair != 0 && length != 0 {
        let held_at = &host.shares(place_of(plan))?.held_at;
        // Every CPU reads this line, so it is written only now and then.
        if now > held_at.get() + plan.queue.period {
            held_at.set(now);
        }
        work.wait = work.wait.max(length.min(plan.queue.max_delay));
        work.reason = work.reason.max(Reason::Delayed);
    }
    let is_too_long = plan.queue.is_fair != 0 && length > plan.queue.max_delay;
    if plan.queue.is_managed == 0 {
        work.queueing.is_light &= length == 0 && !work.charge().waits;
        return Some(if is_too_long { work.refuse(plan, false) } else { Progress::Continue });
    }
    let pace = plan.queue.effective_pace(work.charge().place.pace);
    let full = time_of(plan.queue.full_packet, pace);
    let is_standing = is_standing(plan, backlog, length > plan.queue.target(full), now);
    if length == 0 && !work.charge().waits {
        return Some(Progress::Continue);
    }
    if may_pass(host, work, backlog, pace, full)? {
        return Some(Progress::Continue);
    }
    let chance = if is_standing { plan.queue.chance_of_signal(length, full) } else { 0 };
    Some(if is_too_long { work.refuse(plan, false) } else { signal(host, work, plan, chance) })
}

#[inline(always)]
fn is_standing(plan: &BucketPlan, backlog: &Backlog, is_long: bool, now: u64) -> bool {
    let since = backlog.long_since.get();
    // It may have drained with no packet to see that.
    let was_long = since != 0 && backlog.ends_at.get() >= now;
    if is_long != was_long || (!is_long && since != 0) {
        backlog.long_since.set(if is_long { now | 1 } else { 0 });
    }
    is_long && was_long && now > since + plan.queue.grace()
}

/// Whether it is light, by this backlog and all that it has met before.
#[inline(always)]
fn may_pass(
    host: &impl Host,
    work: &mut Work,
    backlog: &Backlog,
    pace: u64,
    full: u64,
) -> Option<bool> {
    let (now, size, length) = (work.now, work.packet.origin.size, work.charge().place.length);
    if !work.queueing.meets_backlog {
        let flow = flow_hash(host, work);
        let queueing = &mut work.queueing;
        queueing.flow_owes =
            host.queued_flow(flow_index(flow))?.busy_until.get().saturating_sub(now);
        (queueing.flow, queueing.meets_backlog) = (flow, true);
        (queueing.longest, queueing.light_cost, queueing.light_allowance) = (0, 0, 0);
        queueing.is_light &= size <= LARGEST_LIGHT_PACKET && work.packet.flow.piece == Piece::Whole;
    }
    let (queueing, cost) = (&mut work.queueing, light_cost(size, pace));
    queueing.longest = queueing.longest.max(length);
    queueing.light_cost = queueing.light_cost.max(cost);
    queueing.light_allowance = queueing.light_allowance.max(light_allowance(full));
    let owed = backlog.light_until.get().saturating_sub(now) + queueing.flow_owes;
    queueing.is_light &= is_light(owed, cost, full);
    Some(queueing.is_light)
}

/// An incoming packet is judged twice. XDP drops, so that a flood never reaches tc, and tc marks.
#[inline(always)]
fn signal(host: &impl Host, work: &mut Work, plan: &BucketPlan, chance: u64) -> Progress {
    // A sender that ignores marks drives the chance up to certainty, and is then dropped too.
    let can_mark = work.packet.flow.is_ecn_capable && chance < CERTAIN;
    if stir(stir(work.queueing.flow, work.now), 0) % CERTAIN >= chance {
        Progress::Continue
    } else if can_mark {
        work.marks = work.marks.with_congestion();
        Progress::Continue
    } else if host.settings().hook == Hook::TcIngress {
        Progress::Continue
    } else {
        let refused = work.refuse(plan, false);
        work.is_early_drop = chance < CERTAIN;
        refused
    }
}
