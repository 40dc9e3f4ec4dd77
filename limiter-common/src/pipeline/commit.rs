//! Charges every bucket of a packet that has been judged, or none of them.

use super::{Host, Progress, Work, customers, steps, steps::Step, work::POSITIONS};
use crate::{
    layout::{
        meter::ActionKind,
        plan::{BucketPlan, Part},
        word::Word,
    },
    table::{Handle, Table},
};

#[inline(always)]
pub(super) fn commit(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let has_logs = host.settings().logs.sets != 0;
    if (has_logs && !for_each::<steps::LockLog>(host, work)) || !charge_all(host, work) {
        host.call::<steps::Undo>(work);
        return None;
    }
    if has_logs {
        for_each::<steps::AppendToLog>(host, work);
    }
    if host.settings().has_backlogs {
        for_each::<steps::JoinBacklog>(host, work);
        if work.queueing.meets_backlog {
            host.call::<steps::Schedule>(work);
        }
    }

    count_for_source(host, work);
    let origin = &work.packet.origin;
    if host.plans().rule(work.rule).part == Part::Queue {
        work.departure = work.now + work.wait;
    }
    if work.wait != 0 {
        host.cpu()?.delay_microseconds.bump((work.wait + 500) / 1000 * u64::from(origin.segments));
    }
    if is_in_cluster(host, work) {
        for_each::<steps::CountForCluster>(host, work);
    }
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn count_for_source(host: &impl Host, work: &Work) {
    let origin = &work.packet.origin;
    if let Some(source) = Table(host).handle(work.charges[0].ticket) {
        source.passed().add(origin.segments.into(), origin.size.into());
    } else if !work.charges[0].ticket.has_slot() {
        host.cpu().inspect(|cpu| cpu.bypassed.bump(origin.segments.into()));
    }
}

#[inline(always)]
pub(super) fn is_in_cluster(host: &impl Host, work: &Work) -> bool {
    host.control().is_some_and(|control| work.now < control.cluster.until.get())
}

/// Gives whether the step went on for every bucket.
#[inline(always)]
fn for_each<S: Step>(host: &impl Host, work: &mut Work) -> bool {
    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        work.position = position;
        if host.call::<S>(work) != Progress::Continue {
            return false;
        }
    }
    true
}

#[inline(always)]
fn charge_all(host: &impl Host, work: &mut Work) -> bool {
    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        work.position = position;
        let charge = work.charge();
        let Some(handle) = Table(host).handle(charge.ticket) else {
            if customers::is_in_hand(host, work)
                && host.call::<steps::ChargeAccount>(work) != Progress::Continue
            {
                return false;
            }
            continue;
        };
        if handle.replace(charge.next) {
            charge.is_charged = true;
        } else if !work.insists() || host.call::<steps::Insist>(work) != Progress::Continue {
            return false;
        }
    }
    true
}

/// Charges a bucket that another CPU has just charged too, and sees afterwards whether it could pay.
#[inline(always)]
pub(super) fn insist(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, charge) = (work.plan(host), work.charge());
    let (cost, least) = (charge.cost, charge.least);
    if cost == 0 {
        return Some(Progress::Continue);
    }
    let Some(before) = Table(host).handle(charge.ticket)?.charge(cost) else {
        // It was evicted after it was read. That is as if the charge had come first.
        host.cpu()?.evicted_in_debt.bump(1);
        return Some(Progress::Continue);
    };
    charge.is_charged = true;
    let balance = plan.bucket.balance(before, plan.clock.read(host.now()));
    if plan.actions.red.kind == ActionKind::Delay {
        work.delay_until_accrued(plan, plan.bucket.needs(cost) - balance);
    }
    (balance >= least).then_some(Progress::Continue)
}

#[inline(always)]
pub(super) fn undo(host: &impl Host, work: &mut Work) -> Option<Progress> {
    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        let charge = work.charge_at(position);
        if charge.is_charged
            && let Some(handle) = Table(host).handle(charge.ticket)
        {
            handle.refund(charge.cost);
        }
        if charge.is_log_locked {
            host.unlock(charge.log);
        }
        let (is_charged, cost) = (charge.is_charged, charge.cost);
        work.position = position;
        if is_charged && customers::is_in_hand(host, work) {
            customers::refund(host, work, cost);
        }
    }
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn lock_log(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (is_last_attempt, charge) = (work.is_last_attempt(), work.charge());
    charge.is_log_locked = charge.has_log && host.lock(charge.log).is_some();
    if charge.has_log && !charge.is_log_locked {
        is_last_attempt.then_some(())?;
        host.cpu()?.evicted_in_debt.bump(1);
    }
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn append_to_log(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, now, charge) = (work.plan(host), work.now, work.charge());
    if charge.is_log_locked {
        host.append(charge.log, &plan.window, now);
    }
    Some(Progress::Continue)
}

/// A cluster reads what a bucket was charged from its slot's count. The first bucket's has it already.
#[inline(always)]
pub(super) fn count_for_cluster(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, origin, position) = (work.plan(host), work.packet.origin, work.position);
    let charge = work.charge();
    if plan.busy_mask != u64::MAX
        && charge.cost != 0
        && let Some(handle) = Table(host).handle(charge.ticket)
    {
        let (count, step) = plan.usage(handle.passed(), origin.segments, origin.size);
        if position != 0 {
            count.add(step);
        }
        report_if_busy(host, plan, &handle, (count, step));
    }
    Some(Progress::Continue)
}

/// Reports a slot whose count has just passed a round number. A forged source never gets that far.
#[inline(always)]
pub(super) fn report_if_busy(
    host: &impl Host,
    plan: &BucketPlan,
    handle: &Handle<Word>,
    (count, step): (&Word, u64),
) {
    if count.get() & plan.busy_mask < step
        && let Some(ring) = host.busy_slots()
    {
        ring.push(handle.ticket.index());
    }
}
