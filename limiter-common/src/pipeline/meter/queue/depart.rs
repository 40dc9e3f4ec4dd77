//! After a packet has been charged: adds it to its backlogs, and settles when it leaves.

use super::{
    find::{has_backlog, take_over},
    signal::queued_flow,
};
use crate::{
    host::Host,
    layout::{counters::Reason, word::Word},
    meter::backlog::{light_cost, time_of},
    parse::{Origin, Packet},
    pipeline::meter::{attempt::Attempt, passage::Passage},
    sharing::pace::credit,
    step::{apply, step},
};

/// Times that were worked out from one bucket at two moments differ by their rounding.
const ROUNDING_NANOSECONDS: u64 = 1000;

#[apply(step)]
#[needs(has_backlogs)]
pub(in crate::pipeline::meter) fn join_all(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    passage: &mut Passage,
) {
    let goes_ahead = passage.queueing.meets_backlog && passage.queueing.is_light;
    for position in attempt.positions(host) {
        join(host, &packet.origin, attempt, position, goes_ahead);
    }
    if passage.queueing.meets_backlog {
        schedule(host, passage, attempt.now);
    }
}

#[apply(step)]
#[needs(has_backlogs)]
fn join(
    host: &impl Host,
    origin: &Origin,
    attempt: &Attempt,
    position: u32,
    goes_ahead: bool,
) -> Option<()> {
    let plan = attempt.plan(host, position);
    let charge = attempt.charge(position);
    has_backlog(plan, charge).then_some(())?;
    let plan = &plan.queue;
    let place = &charge.place;
    let now = attempt.now;
    let backlog = host.backlog(place.index)?;
    if goes_ahead {
        extend(&backlog.light_until, now, light_cost(origin.size, plan.effective_pace(place.pace)));
    }
    let is_in_packets = plan.full_packet == 1;
    let amount = if is_in_packets { origin.segments } else { origin.size };
    let time = time_of(amount.into(), place.pace);
    if plan.is_fair == 0 {
        backlog.ends_at.set(now + place.length + time);
        return Some(());
    }
    let earliest = now.saturating_sub(credit(time_of(plan.full_packet, place.pace)));
    extend(&backlog.ends_at, earliest, time);
    if place.vacancy != 0 {
        // Its next packet must not overtake this one.
        take_over(host, place.vacancy, place.tag, now + place.length)?;
    }
    Some(())
}

/// By an addition while it is busy, or a sender on many CPUs would lose charges.
#[inline(always)]
fn extend(until: &Word, earliest: u64, time: u64) {
    if until.get() < earliest { until.set(earliest + time) } else { until.add(time) }
}

#[inline(always)]
fn schedule(host: &impl Host, passage: &mut Passage, now: u64) -> Option<()> {
    let queueing = &passage.queueing;
    let flow = queued_flow(host, queueing.flow)?;
    let own_backlog = flow.leaves_at.get().saturating_sub(now);
    // A flow that is last in the queue itself has nobody to pass.
    if queueing.is_light && own_backlog + ROUNDING_NANOSECONDS < queueing.longest {
        passage.wait = passage.wait.min(own_backlog + u64::from(own_backlog != 0));
        if passage.wait == 0 && passage.reason == Reason::Delayed {
            passage.reason = Reason::SentAhead;
        }
    }
    flow.leaves_at.set(now + passage.wait.max(own_backlog));
    let owes = (queueing.flow_owes + queueing.light_cost).min(2 * queueing.light_allowance);
    flow.busy_until.set(now + owes);
    Some(())
}
