//! Decides what one backlog makes of a packet: it goes ahead, waits, is marked or is dropped.

use super::find::place_of;
use crate::{
    host::Host,
    layout::{
        counters::Reason,
        key::stir,
        plan::{BucketPlan, Hook},
        queueing::{Backlog, FLOWS, QueuedFlow},
    },
    meter::backlog::{
        CERTAIN, LARGEST_LIGHT_PACKET, is_light, light_allowance, light_cost, time_of,
    },
    parse::{Packet, Piece},
    pipeline::meter::{
        attempt::{Attempt, Cause, Stop},
        passage::{Passage, Queueing},
    },
    step::{apply, step},
};

#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn judge(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    position: u32,
    passage: &mut Passage,
) -> Result<(), Stop> {
    let plan = attempt.plan(host, position);
    let charge = attempt.charge(position);
    let now = attempt.now;
    let length = charge.place.length;
    let backlog = host.backlog(charge.place.index).ok_or(Stop::Raced)?;
    if plan.queue.is_fair != 0 && length != 0 {
        note_held(host, plan, now);
        passage.delay_by_at_least(length.min(plan.queue.max_delay));
        passage.reason = passage.reason.max(Reason::Delayed);
    }
    let refusal = || attempt.refusal(plan, position, false);
    let is_too_long = plan.queue.is_fair != 0 && length > plan.queue.max_delay;
    let is_clear = length == 0 && !charge.waits;
    if plan.queue.is_managed == 0 {
        passage.queueing.is_light &= is_clear;
        return if is_too_long { Err(Stop::Refused(refusal())) } else { Ok(()) };
    }
    let full = time_of(plan.queue.full_packet, plan.queue.effective_pace(charge.place.pace));
    let is_standing = is_standing(plan, backlog, length > plan.queue.target(full), now);
    if is_clear || may_pass(host, packet, attempt, position, &mut passage.queueing) {
        return Ok(());
    }
    if is_too_long {
        return Err(Stop::Refused(refusal()));
    }
    let chance = if is_standing { plan.queue.chance_of_signal(length, full) } else { 0 };
    if stir(stir(passage.queueing.flow, now), 0) % CERTAIN >= chance {
        return Ok(());
    }
    // A sender that ignores marks drives the chance up to certainty, and is then dropped too.
    if packet.flow.is_ecn_capable && chance < CERTAIN {
        passage.marks = passage.marks.with_congestion();
        return Ok(());
    }
    // An incoming packet is judged twice. XDP drops, so that a flood never reaches tc, and tc marks.
    match host.settings().hook {
        Hook::TcIngress => Ok(()),
        _ => Err(Stop::Refused(Cause { is_early: chance < CERTAIN, ..refusal() })),
    }
}

/// Every CPU reads this line, so it is written only now and then.
#[inline(always)]
fn note_held(host: &impl Host, plan: &BucketPlan, now: u64) {
    if let Some(shares) = host.shares(place_of(plan))
        && now > shares.held_at.get() + plan.queue.period
    {
        shares.held_at.set(now);
    }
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
#[apply(step)]
#[needs(has_backlogs)]
fn may_pass(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    position: u32,
    queueing: &mut Queueing,
) -> bool {
    let now = attempt.now;
    let size = packet.origin.size;
    if !queueing.meets_backlog {
        queueing.meets_backlog = true;
        queueing.longest = 0;
        queueing.light_cost = 0;
        queueing.light_allowance = 0;
        queueing.flow = flow_hash(host, packet);
        let busy_until = queued_flow(host, queueing.flow).map_or(0, |flow| flow.busy_until.get());
        queueing.flow_owes = busy_until.saturating_sub(now);
        queueing.is_light &= size <= LARGEST_LIGHT_PACKET && packet.flow.piece == Piece::Whole;
    }
    let plan = &attempt.plan(host, position).queue;
    let place = &attempt.charge(position).place;
    let pace = plan.effective_pace(place.pace);
    let full = time_of(plan.full_packet, pace);
    let cost = light_cost(size, pace);
    queueing.longest = queueing.longest.max(place.length);
    queueing.light_cost = queueing.light_cost.max(cost);
    queueing.light_allowance = queueing.light_allowance.max(light_allowance(full));
    let light_until = host.backlog(place.index).map_or(0, |backlog| backlog.light_until.get());
    queueing.is_light &= is_light(light_until.saturating_sub(now) + queueing.flow_owes, cost, full);
    queueing.is_light
}

#[inline(always)]
fn flow_hash(host: &impl Host, packet: &Packet) -> u64 {
    let id = packet.flow.id(packet.origin.source);
    let settings = host.settings();
    stir(stir(settings.secret[0] ^ u64::from(settings.hook.is_egress()) << 1, id.high), id.low)
}

#[inline(always)]
pub(super) fn queued_flow(host: &impl Host, hash: u64) -> Option<&QueuedFlow> {
    host.queued_flow((hash >> 32) as u32 % FLOWS)
}
