//! Charges every bucket of a packet that has been judged, or none of them.

use core::sync::atomic::Ordering::AcqRel;

use super::{
    attempt::{Attempt, Charge, Effort, Stop},
    passage::Passage,
};
use crate::{
    host::Host,
    layout::{meter::ActionKind, plan::BucketPlan, word::Atomic},
    meter::account,
    opaque::opaque,
    parse::{MOST_SEGMENTS, Packet},
    step::{apply, step},
    table::{Insisted, Table, all_or_none, logs::SeenLog},
};

/// The logs of its windows are locked meanwhile.
#[inline(always)]
pub(super) fn all(
    host: &impl Host,
    packet: &Packet,
    attempt: &mut Attempt,
    passage: &mut Passage,
) -> Result<(), Stop> {
    if host.settings().has_windows() {
        lock_logs(host, attempt).ok_or(Stop::Raced)?;
    }
    let is_charged = charge_buckets(host, packet, attempt, passage);
    if host.settings().has_windows() {
        release_logs(host, attempt, if is_charged { packet.origin.segments } else { 0 });
    }
    if is_charged { Ok(()) } else { Err(Stop::Raced) }
}

#[apply(step)]
fn charge_buckets(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    passage: &mut Passage,
) -> bool {
    let charge = |position| {
        swap(host, packet, attempt.charge(position))
            || insist(host, packet, attempt, position, passage).is_some()
    };
    all_or_none(attempt.positions(host), charge, |position| refund(host, packet, attempt, position))
}

/// Gives false if another CPU has charged the bucket since it was read.
#[inline(always)]
pub(in crate::pipeline) fn swap(host: &impl Host, packet: &Packet, charge: &Charge) -> bool {
    if host.settings().has_customers() && charge.is_account() {
        let account = host.account(packet.customer.account);
        return account.is_none_or(|account| {
            account.bucket(charge.is_dry).replace(charge.ticket.empty_at(), charge.next)
        });
    }
    charge.cost == 0
        || Table(host).handle(charge.ticket).is_none_or(|bucket| bucket.replace(charge.next))
}

/// Charges a bucket whose swap has failed, if the attempt makes that effort.
#[apply(step)]
fn insist(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    position: u32,
    passage: &mut Passage,
) -> Option<()> {
    (attempt.effort() >= Effort::Insistent).then_some(())?;
    let charge = attempt.charge(position);
    if host.settings().has_customers() && charge.is_account() {
        return insist_on_account(host, packet, attempt, position, passage);
    }
    let bucket = Table(host).handle(charge.ticket)?;
    let plan = attempt.plan(host, position);
    let balance_of = |empty_at| plan.bucket.balance(empty_at, plan.clock.read(host.now()));
    match bucket.insist(charge.cost, charge.least, balance_of) {
        Insisted::Short => return None,
        // That is as if the charge had come first.
        Insisted::Evicted => host.cpu()?.forgotten_early.bump(1),
        Insisted::Paid { balance } if waits_for_its_debt(plan) => {
            let short = (plan.bucket.needs(charge.cost) - balance).max(0) as u64;
            passage.delay_by_at_least(plan.time_to_accrue.read(short));
        }
        Insisted::Paid { .. } => {}
    }
    Some(())
}

#[inline(always)]
fn waits_for_its_debt(plan: &BucketPlan) -> bool {
    plan.actions.red.kind == ActionKind::Delay && !plan.queue.leaves_the_wait_to_flows()
}

/// As a bucket in the table is charged. An account is never evicted.
#[inline(always)]
fn insist_on_account(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    position: u32,
    passage: &mut Passage,
) -> Option<()> {
    let charge = attempt.charge(position);
    let bucket = host.account(packet.customer.account)?.bucket(charge.is_dry);
    let plan = attempt.plan(host, position);
    let before = bucket.fetch_add(charge.cost, AcqRel);
    let weighing = plan.weigh_account(
        before,
        host.now(),
        packet.origin.size_on(&host.settings().framing),
        &packet.customer,
    );
    if charge.cost != 0 && weighing.balance < charge.least {
        bucket.add(charge.cost.wrapping_neg());
        return None;
    }
    if waits_for_its_debt(plan) {
        passage
            .delay_by_at_least(account::time_of((weighing.needs - weighing.balance).max(0) as u64));
    }
    Some(())
}

#[apply(step)]
pub(in crate::pipeline) fn refund(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    position: u32,
) {
    let charge = attempt.charge(position);
    if let Some(bucket) = Table(host).handle(charge.ticket) {
        bucket.refund(charge.cost);
    } else if host.settings().has_customers()
        && charge.is_account()
        && let Some(account) = host.account(packet.customer.account)
    {
        account.bucket(charge.is_dry).add(charge.cost.wrapping_neg());
    }
}

/// All of them, or none.
#[apply(step)]
#[needs(has_windows())]
fn lock_logs(host: &impl Host, attempt: &mut Attempt) -> Option<()> {
    let failed = attempt.positions(host).find(|position| !lock_log(host, attempt, *position));
    let Some(failed) = failed else { return Some(()) };
    for position in attempt.positions(host).take_while(|position| *position < failed) {
        release_log(host, attempt, position, 0);
    }
    None
}

/// Gives whether the attempt may go on.
#[apply(step)]
#[needs(has_windows())]
fn lock_log(host: &impl Host, attempt: &mut Attempt, position: u32) -> bool {
    let is_last = attempt.effort() == Effort::Last;
    let charge = attempt.charge_mut(position);
    if !charge.has_log || host.lock(charge.log).is_some() {
        return true;
    }
    if is_last && let Some(cpu) = host.cpu() {
        charge.has_log = false;
        cpu.forgotten_early.bump(1);
    }
    is_last
}

/// `admitted` is how many packets they are to record.
#[apply(step)]
#[needs(has_windows())]
fn release_logs(host: &impl Host, attempt: &Attempt, admitted: u32) {
    for position in attempt.positions(host) {
        release_log(host, attempt, position, admitted);
    }
}

#[apply(step)]
#[needs(has_windows())]
fn release_log(host: &impl Host, attempt: &Attempt, position: u32, admitted: u32) {
    let charge = attempt.charge(position);
    if !charge.has_log {
        return;
    }
    if admitted == 0 {
        return host.unlock(charge.log);
    }
    let packets = admitted.min(MOST_SEGMENTS);
    for packet in (0..MOST_SEGMENTS).take_while(|packet| opaque((*packet).into()) < packets.into())
    {
        write_time(host, &charge.log, packet, attempt.now);
    }
    host.append(charge.log, &attempt.plan(host, position).window, packets, attempt.now);
}

#[apply(step)]
#[needs(has_windows())]
fn write_time(host: &impl Host, log: &SeenLog, packet: u32, now: u64) -> Option<()> {
    host.write_time(*log, packet, now)
}
