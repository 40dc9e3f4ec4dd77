//! A customer's packets: finds the account, charges its bucket, and counts its usage.

use core::sync::atomic::Ordering::AcqRel;

use super::{Host, Progress, Verdict, Work, judge, steps};
use crate::{
    classify::customers::{MAX_MASKS, Subscription, probe},
    layout::{
        counters::Reason,
        key::{Family, KeyHash, stir},
        meter::ActionKind,
        plan::{BucketPlan, KeyedBy},
        word::Atomic,
    },
    meter::{
        account::{self, TICK_BITS},
        bucket::{MAX_DEBT, accrued, charged},
    },
    opaque::opaque,
    parse::{Kind, marking::Marks},
    table::Ticket,
};

/// After parsing.
#[inline(always)]
pub(super) fn look_up(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (tables, origin) = (&host.settings().customers, &work.packet.origin);
    work.customer = Subscription { pace: tables.default_pace, account: 0 };
    let masks = match origin.family {
        Family::Ipv4 if origin.kind == Kind::Ip => tables.families[0].mask_count,
        Family::Ipv6 if origin.kind == Kind::Ip => tables.families[1].mask_count,
        _ => 0,
    };
    for mask in 0..MAX_MASKS {
        work.position = mask;
        if opaque(mask.into()) >= masks.into()
            || host.call::<steps::ProbeCustomers>(work) == Progress::Continue
        {
            break;
        }
    }
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn probe_one_length(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (settings, source) = (host.settings(), work.packet.origin.source);
    let ([ipv4, ipv6], secret) = (&settings.customers.families, settings.secret[0]);
    work.customer = match work.packet.origin.family {
        Family::Ipv4 => probe(host, ipv4, work.position, (source, false), secret)?,
        _ => probe(host, ipv6, work.position, (source, true), secret)?,
    };
    Some(Progress::Continue)
}

/// Whether this limit's bucket for the packet is an account, and not in the table.
#[inline(always)]
pub(super) fn has_account(host: &impl Host, work: &Work, plan: &BucketPlan) -> bool {
    host.settings().has_customers()
        && plan.keyed_by == KeyedBy::Customer
        && work.customer.account != 0
}

/// [`has_account`] for the bucket in hand.
#[inline(always)]
pub(super) fn is_in_hand(host: &impl Host, work: &Work) -> bool {
    host.settings().has_customers() && has_account(host, work, work.plan(host))
}

/// Stands for all of the customer's addresses.
#[inline(always)]
pub(super) fn hash(host: &impl Host, work: &Work) -> KeyHash {
    KeyHash(stir(stir(host.settings().secret[1], work.customer.account.into()), 0))
}

#[inline(always)]
pub(super) fn read(host: &impl Host, work: &mut Work) -> Option<()> {
    let (empty_at, hash) = (host.account(work.customer.account)?.empty_at.get(), hash(host, work));
    let charge = work.charge();
    (charge.ticket, charge.key.hash) = (Ticket::outside_the_table(empty_at), hash);
    Some(())
}

/// The packet's cost, the balance that admits it, and the balance.
#[inline(always)]
fn weigh(plan: &BucketPlan, work: &Work, empty_at: u64, issued: u64) -> (u64, i64, i64) {
    let pace = work.customer.pace;
    let (cost, capacity) =
        (account::cost(work.packet.origin.size, pace), plan.account.capacity(pace));
    let is_loose = plan.bucket.always_enough == 1;
    (
        cost,
        if is_loose { 1 } else { cost.min(capacity) as i64 },
        accrued(empty_at, issued, capacity),
    )
}

#[inline(always)]
pub(super) fn judge(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, issued, empty_at) =
        (work.plan(host), account::clock(work.now), work.charge().ticket.empty_at());
    let (cost, needs, balance) = weigh(plan, work, empty_at, issued);
    let overdraft = match plan.actions.red.kind {
        ActionKind::Delay => plan.queue.max_delay << TICK_BITS,
        _ => plan.account.capacity(work.customer.pace).min(MAX_DEBT / 2),
    };
    work.may_cache = false;
    let charge = work.charge();
    (charge.issued, charge.balance, charge.next, charge.cost) = (issued, balance, empty_at, 0);
    let terms = judge::Terms { cost, needs, overdraft, fits: balance >= needs };
    let progress = judge::judge_colour(work, plan, terms, |ticks| ticks >> TICK_BITS);
    if progress == Progress::Refused {
        work.reason = Reason::CustomerLimit;
    }
    Some(progress)
}

/// As [`commit`](super::commit) charges a bucket in the table.
#[inline(always)]
pub(super) fn charge(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, insists) = (work.plan(host), work.insists());
    let (bucket, charge) = (&host.account(work.customer.account)?.empty_at, work.charge());
    let (cost, least) = (charge.cost, charge.least);
    charge.is_charged = bucket.replace(charge.ticket.empty_at(), charge.next);
    if charge.is_charged {
        return Some(Progress::Continue);
    }
    charge.is_charged = insists.then_some(true)?;
    let before = bucket.fetch_add(cost, AcqRel);
    let (_, needs, balance) = weigh(plan, work, before, account::clock(host.now()));
    if plan.actions.red.kind == ActionKind::Delay {
        work.wait = work.wait.max((needs - balance).max(0) as u64 >> TICK_BITS);
    }
    (cost == 0 || balance >= least).then_some(Progress::Continue)
}

#[inline(always)]
pub(super) fn refund(host: &impl Host, work: &Work, cost: u64) {
    host.account(work.customer.account).inspect(|its| its.empty_at.add(cost.wrapping_neg()));
}

/// The short way for a rule whose one limit is this account, and drops.
#[inline(always)]
pub(super) fn attempt_alone(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let bucket = &host.account(work.customer.account)?.empty_at;
    let (plan, empty_at) = (host.plans().bucket_of(work.rule, 0), bucket.get());
    let issued = account::clock(host.now());
    let (cost, needs, balance) = weigh(plan, work, empty_at, issued);
    if balance < needs {
        (work.reason, work.charges[0].ticket) =
            (Reason::CustomerLimit, Ticket::outside_the_table(empty_at));
        return Some(Progress::Refused);
    }
    bucket.replace(empty_at, charged(balance, issued, cost)).then_some(())?;
    (work.reason, work.marks) = (Reason::WithinLimit, Marks::default());
    Some(Progress::Continue)
}

/// For a verdict that is final.
#[inline(always)]
pub(super) fn count(host: &impl Host, work: &Work, verdict: Verdict) {
    if let Some(account) = host.account(work.customer.account) {
        let tally = if verdict == Verdict::Pass { &account.passed } else { &account.dropped };
        tally.add(work.packet.origin.segments.into(), work.packet.origin.size.into());
    }
}
