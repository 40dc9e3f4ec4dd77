//! After a packet has been charged: adds it to its backlogs, and settles when it leaves.

use super::{amount, find::take_over, flow_index, has_backlog};
use crate::{
    layout::{counters::Reason, word::Word},
    meter::backlog::{light_cost, time_of},
    pipeline::{Host, Progress, Work},
    sharing::pace::credit,
};

/// Times that were worked out from one bucket at two moments differ by their rounding.
const ROUNDING_NANOSECONDS: u64 = 1000;

#[inline(always)]
pub(in crate::pipeline) fn join(host: &impl Host, work: &mut Work) -> Option<Progress> {
    if !has_backlog(host, work) {
        return Some(Progress::Continue);
    }
    let (plan, now, size) = (&work.plan(host).queue, work.now, work.packet.origin.size);
    let (amount, goes_ahead) =
        (amount(plan, work), work.queueing.meets_backlog && work.queueing.is_light);
    let place = &work.charge().place;
    let backlog = host.backlog(place.index)?;
    if goes_ahead {
        let pace = plan.effective_pace(place.pace);
        extend(&backlog.light_until, now, light_cost(size, pace));
    }
    let time = time_of(amount, place.pace);
    if plan.is_fair == 0 {
        backlog.ends_at.set(now + place.length + time);
        return Some(Progress::Continue);
    }
    let earliest = now.saturating_sub(credit(time_of(plan.full_packet, place.pace)));
    extend(&backlog.ends_at, earliest, time);
    if place.vacancy != 0 {
        // Its next packet must not overtake this one.
        take_over(host, place.vacancy, place.tag, now + place.length)?;
    }
    Some(Progress::Continue)
}

/// By an addition while it is busy, or a sender on many CPUs would lose charges.
#[inline(always)]
fn extend(until: &Word, earliest: u64, time: u64) {
    if until.get() < earliest { until.set(earliest + time) } else { until.add(time) }
}

#[inline(always)]
pub(in crate::pipeline) fn schedule(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (queueing, now) = (&work.queueing, work.now);
    let flow = host.queued_flow(flow_index(queueing.flow))?;
    let own_backlog = flow.leaves_at.get().saturating_sub(now);
    // A flow that is last in the queue itself has nobody to pass.
    if queueing.is_light && own_backlog + ROUNDING_NANOSECONDS < queueing.longest {
        work.wait = work.wait.min(own_backlog + u64::from(own_backlog != 0));
        if work.wait == 0 && work.reason == Reason::Delayed {
            work.reason = Reason::SentAhead;
        }
    }
    flow.leaves_at.set(now + work.wait.max(own_backlog));
    let owes = (queueing.flow_owes + queueing.light_cost).min(2 * queueing.light_allowance);
    flow.busy_until.set(now + owes);
    Some(Progress::Continue)
}
