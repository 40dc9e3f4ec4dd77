//! Decides what its backlog makes of a packet: it waits, is marked or is dropped.

use crate::{
    host::Host,
    layout::{
        counters::Reason,
        key::stir,
        plan::{Hook, Part},
        queueing::Backlog,
    },
    meter::backlog::{CERTAIN, FULL_PACKET, Signalling, grace, headroom, time_of},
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
    let backlog = last.share.backlog.max(0) as u64;
    let holder = last.holder;
    if is_too_long(queueing, backlog) {
        return Err(refuse(host, packet, attempt, &queueing.longest_for, false));
    }
    if !queueing.is_managed {
        passage.wait = passage.wait.max(backlog);
        return Ok(());
    }
    passage.wait = passage.wait.max(in_turn(host, queueing, backlog));
    let is_outside = queueing.outside.own.backlog > backlog as i64;
    queueing.longest_for = if is_outside { queueing.outside.holder } else { holder };
    let chance = chance_of_signal(host, queueing, attempt.rule(host).part != Part::Check);
    if stir(stir(queueing.level(queueing.depth).tag, queueing.now), 0) % CERTAIN >= chance {
        return Ok(());
    }
    // A flow that ignores marks lengthens only its own backlog, up to the longest delay.
    if packet.flow.is_ecn_capable {
        passage.marks = passage.marks.with_congestion();
        return Ok(());
    }
    // An incoming packet is judged twice. XDP drops, so that a flood never reaches tc, and tc marks.
    match host.settings().hook {
        Hook::TcIngress => Ok(()),
        _ => Err(refuse(host, packet, attempt, &queueing.longest_for, chance < CERTAIN)),
    }
}

/// Flows that keep their own time would meet in the modem, which on a slow link delays everyone. So
/// one that has lately had a backlog leaves in its sender's order, as far as that is within a few packets.
#[apply(step)]
#[needs(has_backlogs)]
fn in_turn(host: &impl Host, queueing: &Queueing, backlog: u64) -> u64 {
    let top = queueing.level(1).hold();
    let last = queueing.level(queueing.depth);
    let is_recent = |stored: &Backlog| {
        queueing.now < stored.steered_at.get() + time_of(3 * FULL_PACKET, last.pace_of_share)
    };
    if backlog == 0 && !(last.is_found && host.backlog(last.index).is_some_and(is_recent)) {
        return 0;
    }
    let leeway = time_of(3 * FULL_PACKET, top.pace);
    let turn = queueing.level(queueing.depth.wrapping_sub(1)).hold().backlog.max(0) as u64;
    turn.min(backlog + leeway).max(backlog.saturating_sub(leeway)).min(queueing.max_delay)
}

/// A flow with no backlog may go beyond the longest delay at other levels, if it leaves as much
/// room as it takes. The last of that room is for senders with no backlog.
#[inline(always)]
fn is_too_long(queueing: &Queueing, backlog: u64) -> bool {
    let Some(excess) = (queueing.longest.backlog as u64).checked_sub(queueing.max_delay + 1) else {
        return false;
    };
    let sender = queueing.level(queueing.depth.wrapping_sub(1)).hold();
    let room = headroom(queueing.max_delay) >> u32::from(sender.backlog > 0);
    backlog != 0 || excess + time_of(queueing.amount, queueing.longest.pace) > room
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
