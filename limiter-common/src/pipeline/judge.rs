//! Decides what one bucket makes of the packet, and charges nothing yet.

use super::{
    Host, Progress, Work, share, steps,
    work::{Charge, POSITIONS},
};
use crate::{
    layout::{
        key::KeyHash,
        log::LOGS_IN_A_SET,
        meter::{Action, ActionKind, Colour, Role},
        plan::BucketPlan,
    },
    meter::{
        bucket::{MAX_DEBT, charged},
        colour,
    },
    opaque::opaque,
};

#[inline(always)]
pub(super) fn judge(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let plan = work.plan(host);
    let mut terms = weigh(host, work, plan);
    if host.settings().logs.sets != 0 && plan.window.count != 0 {
        match host.call::<steps::ConsultLog>(work) {
            Progress::Continue => work.may_cache = false,
            Progress::Refused => terms.fits = false,
            _ if work.is_last_attempt() => work.may_cache = false,
            _ => return None,
        }
    }
    Some(match host.settings().has_colours {
        true => judge_colour(work, plan, terms, |units| plan.time_to_accrue.read(units)),
        false => take_or_refuse(work, plan, terms),
    })
}

/// Works out the balance of the bucket in hand, and what the packet needs of it.
#[inline(always)]
pub(super) fn weigh(host: &impl Host, work: &mut Work, plan: &BucketPlan) -> Terms {
    let (now, origin) = (work.now, &work.packet.origin);
    let cost = plan.bucket.cost(origin.size)
        + plan.bucket.cost_per_packet * u64::from(origin.segments - 1);
    let cost = cost.min(plan.bucket.capacity + MAX_DEBT / 2);
    let charge = work.charge();
    charge.issued = plan.clock.read(now);
    let balance = plan.bucket.balance(charge.ticket.empty_at(), charge.issued);
    (charge.balance, charge.next, charge.cost) = (balance, charge.ticket.empty_at(), 0);

    let mut needs = plan.bucket.needs(cost);
    if host.settings().has_known_sources {
        let floor = charge.floor;
        needs = needs.max((needs + floor).min(plan.bucket.capacity as i64));
        share::floors::note_balance(work, plan, balance, floor);
    }
    work.may_cache = balance <= plan.cache_up_to;
    Terms { cost, needs, overdraft: plan.overdraft, fits: balance >= needs }
}

#[inline(always)]
pub(super) fn take_or_refuse(work: &mut Work, plan: &BucketPlan, terms: Terms) -> Progress {
    if !terms.fits {
        return work.refuse(plan, work.may_cache);
    }
    work.charge().take(terms.cost, terms.needs);
    Progress::Continue
}

/// What a bucket asks of the packet, in its own units.
pub(super) struct Terms {
    pub cost: u64,
    pub needs: i64,
    pub overdraft: u64,
    pub fits: bool,
}

/// For a policy that has more to do with a packet than to pass or drop it.
#[inline(always)]
pub(super) fn judge_colour(
    work: &mut Work,
    plan: &BucketPlan,
    Terms { cost, needs, overdraft, fits }: Terms,
    time_to_accrue: impl Fn(u64) -> u64,
) -> Progress {
    let balance = work.charge().balance;
    let (colour, spare) = match plan.role {
        Role::Committed => return Progress::Continue,
        Role::Alone => (if fits { Colour::Green } else { Colour::Red }, balance),
        outer => {
            let committed = work.charge_at(work.position.wrapping_sub(1));
            match colour::three_colour(outer, committed.balance, balance, cost as i64) {
                Colour::Green => {
                    committed.take(cost, needs);
                    (Colour::Green, balance)
                }
                colour => (colour, colour::spare(outer, committed.balance, balance)),
            }
        }
    };

    let (action, is_red) = (plan.actions.on(colour), colour == Colour::Red);
    let borrows = is_red && matches!(action.kind, ActionKind::Ecn | ActionKind::Delay);
    let overdraft = if borrows { overdraft as i64 } else { 0 };
    let is_hopeless = action.kind == ActionKind::Drop || (borrows && spare + overdraft < needs);
    if is_hopeless || (action.kind == ActionKind::Ecn && !work.packet.flow.is_ecn_capable) {
        return work.refuse(plan, work.may_cache && is_hopeless && is_red);
    }
    if is_red {
        work.charge().has_log = false;
    }
    if borrows || !is_red {
        work.charge().take(cost, needs - overdraft + (balance - spare));
    }
    work.charge().waits = action.kind == ActionKind::Delay;
    if action.kind == ActionKind::Delay {
        work.wait = work.wait.max(time_to_accrue((needs - balance).max(0) as u64));
    }
    work.note(action);
    Progress::Continue
}

/// Refuses if the window has no room, and otherwise notes the log for the commit.
#[inline(always)]
pub(super) fn consult_log(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, now) = (work.plan(host), work.now);
    // A window over all sources has one log for both families.
    let hash = if plan.is_total { KeyHash(plan.total_hash) } else { work.charge().key.hash };
    let mut seen = host.best_for(hash, held_logs(work, host.set_of(hash)), now)?;
    if host.log(seen.index)?.hash.get() != hash.0 && host.claim(&mut seen, hash, now)? {
        host.cpu()?.evicted_in_debt.bump(1);
    }
    let wait = host.wait(seen, &plan.window, now)?;
    if wait != 0 {
        host.note_refusal(seen);
        work.may_cache &= wait > plan.window.cache_beyond;
        return Some(Progress::Refused);
    }
    let charge = work.charge();
    (charge.log, charge.has_log) = (seen, true);
    Some(Progress::Continue)
}

/// The logs of this set that the packet's earlier windows are in.
#[inline(always)]
fn held_logs(work: &Work, set: u32) -> u64 {
    let mut held = 0;
    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        let Charge { log, has_log, .. } = &work.charges[position as usize];
        held |= super::locate::bit_if_within(log.index, set) * opaque((*has_log).into());
    }
    const { assert!(LOGS_IN_A_SET == crate::layout::slot::WAYS) };
    held
}

impl Charge {
    #[inline(always)]
    fn take(&mut self, cost: u64, least: i64) {
        (self.next, self.cost, self.least) =
            (charged(self.balance, self.issued, cost), cost, least);
    }
}

impl Work {
    #[inline(always)]
    pub(super) fn delay_until_accrued(&mut self, plan: &BucketPlan, units: i64) {
        self.wait = self.wait.max(plan.time_to_accrue.read(units.max(0) as u64));
    }

    #[inline(always)]
    fn note(&mut self, action: Action) {
        self.reason = self.reason.max(action.reason);
        if action.kind == ActionKind::Ecn {
            self.marks = self.marks.with_congestion();
        } else if action.kind == ActionKind::Dscp && action.reason >= self.dscp_reason {
            (self.dscp_reason, self.marks) = (action.reason, self.marks.with_dscp(action.dscp));
        }
    }
}
