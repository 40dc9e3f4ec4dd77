//! An [`attempt`](super::attempt) under a policy whose limits are all token buckets that drop.
//!
//! Each step takes all of the buckets. That saves most of the calls, and lets their cache misses overlap.

use super::{
    Host, Progress, Work, attempt, commit, judge, locate, prefetch, share, steps, work::POSITIONS,
};
use crate::{
    opaque::opaque,
    table::{Table, Ticket},
};

/// Runs the body with each of the packet's buckets in hand.
macro_rules! for_each_bucket {
    ($host:ident, $work:ident, $body:block) => {
        for position in POSITIONS {
            let most = $host.settings().most_policers;
            if opaque(position.into()) >= most.into() || !$work.has_bucket(position) {
                break;
            }
            $work.position = position;
            $body
        }
    };
}

#[inline(always)]
pub(super) fn attempt(host: &impl Host, work: &mut Work) -> Option<Progress> {
    attempt::go_on(host.call::<steps::FindAllAtHome>(work))?;
    for_each_bucket!(host, work, {
        if !work.charge().ticket.has_slot() {
            host.call::<steps::Find>(work);
        }
    });
    attempt::read_clock(host, work);
    for_each_bucket!(host, work, {
        if !work.charge().ticket.has_slot() {
            host.call::<steps::ChooseVictim>(work);
            attempt::go_on(host.call::<steps::Claim>(work))?;
        }
    });
    Some(host.call::<steps::JudgeAndChargeAll>(work))
}

#[inline(always)]
pub(super) fn find_all_at_home(host: &impl Host, work: &mut Work) -> Option<Progress> {
    attempt::begin(host, work);
    for_each_bucket!(host, work, {
        locate::name(host, work, work.plan(host));
    });
    // Back to back, as a processor looks only so far past a load that it is waiting for.
    prefetch::lines_of_source(host, work);
    for_each_bucket!(host, work, {
        if !work.plan(host).is_total {
            Table(host).prefetch(work.charge().key.hash);
        }
    });
    for_each_bucket!(host, work, {
        let (plan, charge) = (work.plan(host), work.charge());
        charge.ticket = match plan.is_total {
            true => Table(host).total(plan.limit_id)?.ticket,
            false => Table(host)
                .find_at_home(&charge.key)
                .map_or(Ticket::without_slot(0), |its| its.ticket),
        };
    });
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn judge_and_charge_all(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let has_floors = share::floors::are_needed(host, work);
    if has_floors {
        share::recognise_once(host, work);
    }
    for_each_bucket!(host, work, {
        if opaque(has_floors.into()) != 0 {
            share::floors::set(host, work);
        }
        let plan = work.plan(host);
        let terms = judge::weigh(host, work, plan);
        if judge::take_or_refuse(work, plan, terms) == Progress::Refused {
            return Some(Progress::Refused);
        }
    });
    if !charge_all(host, work) {
        commit::undo(host, work);
        return None;
    }
    commit::count_for_source(host, work);
    if commit::is_in_cluster(host, work) {
        for_each_bucket!(host, work, {
            commit::count_for_cluster(host, work);
        });
    }
    Some(Progress::Continue)
}

#[inline(always)]
fn charge_all(host: &impl Host, work: &mut Work) -> bool {
    for_each_bucket!(host, work, {
        let charge = work.charge();
        let Some(handle) = Table(host).handle(charge.ticket) else { continue };
        charge.is_charged = handle.replace(charge.next);
        if !charge.is_charged && (!work.insists() || commit::insist(host, work).is_none()) {
            return false;
        }
    });
    true
}
