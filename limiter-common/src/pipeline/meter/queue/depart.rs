//! After a packet has been charged: adds it to the backlog of each level, steers their shares, and
//! settles when it leaves.

use super::{descend::steering, signal::blame};
use crate::{
    host::Host,
    layout::{counters::Reason, queueing::Backlog, word::Word},
    meter::backlog::time_of,
    parse::Packet,
    pipeline::meter::{
        attempt::Attempt,
        passage::{Kind, Passage, Queueing},
    },
    sharing::pace::Observation,
    step::{apply, step},
};

/// How many nanoseconds after its time a busy CPU may still hold a packet in the queue.
const LATEST_DEPARTURE: u64 = 100_000_000;

#[apply(step)]
#[needs(has_backlogs)]
pub(in crate::pipeline::meter) fn join_all(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    passage: &mut Passage,
) -> Option<()> {
    let queueing = &passage.queueing;
    (queueing.depth != 0).then_some(())?;
    for depth in queueing.depths() {
        join(host, queueing, depth, passage.wait != 0);
    }
    if queueing.is_managed {
        keep_order(host, passage);
    }
    let is_passing = passage.reason == Reason::Delayed || passage.queueing.longest.backlog > 0;
    if passage.wait == 0 {
        passage.reason = if is_passing { Reason::SentAhead } else { passage.reason };
        return Some(());
    }
    passage.reason = passage.reason.max(Reason::Delayed);
    (host.settings().has_customers() && passage.queueing.is_managed).then_some(())?;
    blame(host, packet, attempt, &passage.queueing.longest_for);
    let waited = passage.wait / 1000 * u64::from(packet.origin.segments);
    host.account(packet.customer.account)?.waited_microseconds.add(waited);
    Some(())
}

#[apply(step)]
#[needs(has_backlogs)]
fn join(host: &impl Host, queueing: &Queueing, depth: u32, waits: bool) -> Option<()> {
    let parent = queueing.level(depth.wrapping_sub(1));
    let level = queueing.level(depth);
    let is_shared = parent.hold().pace != 0;
    // Most flows never wait, and would only push out those that do.
    let is_needed = is_shared || level.kind != Kind::Flow || waits;
    let stored = host.backlog(level.index).filter(|_| is_needed)?;
    if !level.is_found {
        take_over(stored, level.tag);
    }
    let now = queueing.now;
    if level.kind == Kind::Node {
        let start = now.wrapping_add_signed(level.own.backlog);
        extend(&stored.own_ends_at, start, time_of(queueing.amount, level.weight));
    }
    is_shared.then_some(())?;
    let start = now.wrapping_add_signed(level.share.backlog);
    let time = time_of(queueing.amount, level.pace_of_share);
    extend(&stored.ends_at, start, time);
    if level.kind == Kind::Flow && level.share.backlog > 0 {
        stored.steered_at.set(now);
    }
    if level.is_newcomer() {
        extend(&host.backlog(parent.index)?.newcomers_end_at, start, time);
    }
    steer(host, queueing, depth)
}

#[apply(step)]
#[needs(has_backlogs)]
fn steer(host: &impl Host, queueing: &Queueing, depth: u32) -> Option<()> {
    let parent = queueing.level(depth.wrapping_sub(1));
    let child = queueing.level(depth);
    let stored = host.backlog(parent.index)?;
    let now = queueing.now;
    let whole = parent.hold();
    let mut span = time_of(queueing.amount, whole.pace);
    if whole.backlog < 0 {
        // Time in which it has sent nothing counts too.
        span = span.max(now.saturating_sub(stored.steered_at.get()));
    }
    let next = steering(stored, parent, child.weight, now).after(&Observation {
        lead: whole.backlog - child.share.backlog.max(whole.backlog.min(0)),
        span,
        weight: child.weight,
        pace_of_parent: whole.pace,
        pace_of_child: child.pace_of_share,
        is_child_held: child.share.backlog > 0,
    });
    stored.divisor.set(next.divisor);
    stored.lead.set(next.lead as u64);
    stored.steered_at.set(now | 1);
    Some(())
}

/// By an addition while it is busy, or a sender on many CPUs would lose charges.
#[inline(always)]
fn extend(until: &Word, start: u64, time: u64) {
    match (until.get().wrapping_sub(start) as i64) < 0 {
        true => until.set(start.wrapping_add(time)),
        false => until.add(time),
    }
}

#[inline(always)]
fn take_over(backlog: &Backlog, tag: u64) {
    backlog.tag.set(tag);
    backlog.ends_at.set(0);
    backlog.own_ends_at.set(0);
    backlog.long_since.set(0);
    backlog.steered_at.set(0);
    backlog.newcomers_end_at.set(0);
}

/// No packet overtakes its own flow.
#[inline(always)]
fn keep_order(host: &impl Host, passage: &mut Passage) -> Option<()> {
    let flow = passage.queueing.level(passage.queueing.depth);
    let now = passage.queueing.now;
    let stored = host.backlog(flow.index).filter(|stored| stored.tag.get() == flow.tag);
    let last_departure = stored.map_or(0, |stored| stored.own_ends_at.get());
    if passage.wait == 0 && last_departure + LATEST_DEPARTURE < now {
        passage.skips_the_queue = true;
        return None;
    }
    let earlier = last_departure.saturating_sub(now);
    passage.wait = passage.wait.max(earlier + u64::from(earlier != 0));
    stored?.own_ends_at.set(now + passage.wait);
    Some(())
}
