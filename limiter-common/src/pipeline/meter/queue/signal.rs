//! Decides what its backlog makes of a packet: it waits, is marked or is dropped.

use crate::{
    host::Host,
    layout::{
        counters::Reason,
        key::stir,
        plan::{Hook, Part},
    },
    meter::backlog::{CERTAIN, Signalling, grace, headroom, time_of},
    parse::Packet,
    pipeline::meter::{
        attempt::{Attempt, Cause, Stop},
        passage::{Holder, Passage, Queueing},
    },
    step::{apply, step},
};

#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn judge(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    passage: &mut Passage,
) -> Result<(), Stop> {
    let queueing = &mut passage.queueing;
    let last = queueing.level(queueing.depth);
    let (backlog, holder) = (last.share.backlog.max(0) as u64, last.holder);
    if is_too_long(queueing, backlog) {
        return Err(refuse(host, packet, attempt, &queueing.longest_for, false));
    }
    passage.wait = passage.wait.max(backlog);
    if !queueing.is_managed {
        return Ok(());
    }
    let is_outside = queueing.outside.own.backlog > backlog as i64;
    queueing.longest_for = if is_outside { queueing.outside.holder } else { holder };
    let chance = chance_of_signal(host, queueing, attempt.rule(host).part != Part::Check);
    if stir(stir(queueing.level(queueing.depth).tag, queueing.now), 0) % CERTAIN >= chance {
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
        _ => Err(refuse(host, packet, attempt, &queueing.longest_for, chance < CERTAIN)),
    }
}

/// A flow with no backlog may go beyond the longest delay at other levels, if it leaves as much
/// room as it takes.
#[inline(always)]
fn is_too_long(queueing: &Queueing, backlog: u64) -> bool {
    let Some(excess) = (queueing.longest as u64).checked_sub(queueing.max_delay + 1) else {
        return false;
    };
    let pace = queueing.level(queueing.depth.wrapping_sub(1)).hold().pace;
    backlog != 0 || excess + time_of(queueing.amount, pace) > headroom(queueing.max_delay)
}

/// For the last level, which is a flow.
#[apply(step)]
#[needs(has_backlogs)]
fn chance_of_signal(host: &impl Host, queueing: &Queueing, may_write: bool) -> u64 {
    let flow = queueing.level(queueing.depth);
    let Some(stored) = host.backlog(flow.index).filter(|_| flow.is_found) else { return 0 };
    let outside = queueing.outside.own;
    let sender = queueing.level(queueing.depth.wrapping_sub(1)).hold();
    let signalling =
        Signalling::new(queueing.max_delay, sender.pace.max(outside.pace), flow.share.pace);
    let backlog = flow.share.backlog.max(outside.backlog).max(0) as u64;
    let is_long = backlog > signalling.target;
    let since = stored.long_since.get();
    // It may have drained with no packet to see that.
    let was_long = since != 0 && stored.own_ends_at.get() >= queueing.now;
    if may_write && (is_long != was_long || (!is_long && since != 0)) {
        stored.long_since.set(if is_long { queueing.now | 1 } else { 0 });
    }
    match is_long && was_long && queueing.now > since + grace(queueing.max_delay) {
        true => signalling.chance(backlog),
        false => 0,
    }
}

#[inline(always)]
fn refuse(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    holder: &Holder,
    is_early: bool,
) -> Stop {
    Stop::Refused(Cause { is_early, ..blame(host, packet, attempt, holder) })
}

/// Notes which limit holds the packet's customer, if it has one.
#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn blame(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    holder: &Holder,
) -> Cause {
    let mut cause = attempt.refusal(attempt.plan(host, holder.position), holder.position, false);
    if holder.node != 0 {
        cause.reason = Reason::NodeLimit;
    }
    if host.settings().has_customers()
        && let Some(account) = host.account(packet.customer.account)
    {
        account.held_by.set(u64::from(holder.node) << 8 | cause.reason as u64);
    }
    cause
}
