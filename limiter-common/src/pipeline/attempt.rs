//! The meter stage: reads every bucket of a rule, judges the packet, and then charges them all.
//!
//! An attempt that loses a race to another CPU is repeated, a few times at most. So that no promise
//! depends on winning one, later attempts ask for less:
//!
//! - From the third, a charge is an addition, which cannot lose. It is taken back only if the
//!   tokens turn out to be gone.
//! - In the last, a bucket that cannot get a slot counts as full, as if it had been evicted at
//!   once, and a window whose log is locked is held by its bucket alone.

use super::{Host, Progress, Work, customers, queue, share, simple, steps, work::POSITIONS};
use crate::{
    layout::{counters::Reason, plan::Part},
    opaque::opaque,
    parse::marking::Marks,
};

const ATTEMPTS: u32 = 8;
const OPTIMISTIC_ATTEMPTS: u32 = 2;

impl Work {
    #[inline(always)]
    pub(super) fn insists(&self) -> bool {
        self.attempts >= OPTIMISTIC_ATTEMPTS
    }

    #[inline(always)]
    pub(super) fn is_last_attempt(&self) -> bool {
        self.attempts == ATTEMPTS - 1
    }
}

/// Leaves the packet's reason in the work.
#[inline(always)]
pub(super) fn meter(host: &impl Host, work: &mut Work) -> Progress {
    if host.settings().has_customers()
        && host.plans().rule(work.rule).is_simple
        && customers::has_account(host, work, host.plans().bucket_of(work.rule, 0))
    {
        let progress = host.call::<steps::AttemptAccount>(work);
        if progress != Progress::Raced {
            return progress;
        }
    } else if let Some(progress) = simple::attempt(host, work) {
        return progress;
    }
    for attempts in 0..ATTEMPTS {
        work.attempts = attempts;
        let progress = match steps::only_polices(host.settings()) {
            true => host.call::<steps::Police>(work),
            false => host.call::<steps::Attempt>(work),
        };
        if progress != Progress::Raced {
            return progress;
        }
    }
    // Each of the later attempts saw tokens, and found them taken an instant later.
    (work.reason, work.may_cache) = (Reason::Contended, false);
    work.sender.refused_by = 0;
    Progress::Refused
}

#[inline(always)]
pub(super) fn begin(host: &impl Host, work: &mut Work) {
    let rule = host.plans().rule(work.rule);
    work.buckets = rule.buckets.into();
    (work.reason, work.dscp_reason) = (rule.pass_reason, Reason::WithinLimit);
    (work.marks, work.wait) = (Marks::default(), 0);
    if host.settings().has_backlogs {
        (work.queueing.meets_backlog, work.queueing.is_light) = (false, true);
    }
}

/// Once every bucket has been read.
#[inline(always)]
pub(super) fn read_clock(host: &impl Host, work: &mut Work) {
    work.sender.forget_balances();
    work.forecast.reached_table = true;
    // Only now, so that no bucket was charged at a later time than this. It would seem to be short.
    work.now = host.now();
}

#[inline(always)]
pub(super) fn attempt(host: &impl Host, work: &mut Work) -> Option<Progress> {
    begin(host, work);
    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        work.position = position;
        host.call::<steps::Find>(work);
    }
    read_clock(host, work);
    let has_floors = share::floors::are_needed(host, work);
    if has_floors {
        host.call::<steps::Recognise>(work);
    }

    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        work.position = position;
        if !work.charge().ticket.has_slot() {
            host.call::<steps::ChooseVictim>(work);
            go_on(host.call::<steps::Claim>(work))?;
        }
        if opaque(has_floors.into()) != 0 {
            host.call::<steps::SetFloor>(work);
        }
        let mut judged = match customers::is_in_hand(host, work) {
            true => host.call::<steps::JudgeAccount>(work),
            false => host.call::<steps::Judge>(work),
        };
        if host.settings().has_backlogs && judged == Progress::Continue {
            judged = queue::consider(host, work);
        }
        if judged != Progress::Continue {
            return Some(judged);
        }
    }
    if host.plans().rule(work.rule).part == Part::Check {
        return Some(Progress::LeftToTc);
    }
    Some(host.call::<steps::Commit>(work))
}

#[inline(always)]
pub(super) fn go_on(progress: Progress) -> Option<()> {
    (progress == Progress::Continue).then_some(())
}
