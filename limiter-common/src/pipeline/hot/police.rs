//! One attempt at a rule whose limits are all token buckets that drop, in a straight line.
//!
//! Nothing is called on the way that most packets take. Besides the time of the call, a processor
//! looks past no return for the next cache miss.

use crate::{
    host::Host,
    layout::plan::RulePlan,
    opaque::opaque,
    parse::Packet,
    pipeline::{
        act, customers,
        meter::{
            attempt::{Attempt, Stop},
            commit, locate,
        },
        share::{
            self,
            floors::{self, Headroom},
            sender::Sender,
        },
    },
    table::Table,
};

/// Repeats the body for each of the rule's buckets, with its position as a constant.
macro_rules! for_each_bucket {
    ($host:ident, $rule:ident, |$position:ident| $body:expr) => {
        for_each_bucket!($host, $rule, $position, $body, 0 1 2 3)
    };
    ($host:ident, $rule:ident, $position:ident, $body:expr, $($number:literal)*) => {
        'buckets: {$(
            if $number != 0 && !has_bucket($host, $rule, $number) {
                break 'buckets;
            }
            {
                const $position: usize = $number;
                $body;
            }
        )*}
    };
}

/// The first test is of a constant, so the verifier deletes the code that no rule needs.
#[inline(always)]
fn has_bucket(host: &impl Host, rule: &RulePlan, position: u8) -> bool {
    u64::from(position) < opaque(host.settings().most_buckets.into()) && position < rule.buckets
}

/// The packet has been charged.
pub(super) struct Policed {
    pub is_newcomer: bool,
}

#[inline(always)]
pub(super) fn police(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    sender: &mut Sender,
    attempt: &mut Attempt,
) -> Result<Policed, Stop> {
    attempt.begin(rule);
    for_each_bucket!(host, rule, |AT| find::<AT>(host, packet, rule, attempt)
        .ok_or(Stop::Raced)?);
    let source = attempt.source().ticket.index();
    let is_newcomer = !attempt.source().ticket.has_slot();
    attempt.now = host.now();
    let has_floors = floors::are_needed(host, rule, sender, || Table(host).drops(source));
    if has_floors {
        share::sender::recognise_once(host, &packet.origin, sender);
    }
    let mut headroom = Headroom::default();
    let guarded = has_floors.then_some(&*sender);
    for_each_bucket!(host, rule, |AT| {
        judge::<AT>(host, packet, rule, guarded, attempt, &mut headroom)?
    });
    for_each_bucket!(host, rule, |AT| charge::<AT>(host, packet, attempt).ok_or(Stop::Raced)?);
    act::count_admission(host, &packet.origin, rule, sender, attempt, headroom);
    Ok(Policed { is_newcomer })
}

#[inline(always)]
fn find<const AT: usize>(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    attempt: &mut Attempt,
) -> Option<()> {
    let plan = &rule.hot[AT];
    let charge = attempt.charge_at::<AT>();
    if AT != 0 && plan.is_total {
        charge.ticket = Table(host).total(plan.limit_id)?.ticket;
        return Some(());
    }
    if customers::has_account(host, plan) {
        charge.is_dry = plan.is_dry;
        charge.ticket = locate::account(host, packet, plan)?;
        return Some(());
    }
    let key = locate::key_of(host, plan, packet);
    if let Some(bucket) = Table(host).find_at_home(&key) {
        charge.key.hash = key.hash;
        charge.ticket = bucket.ticket;
        return Some(());
    }
    core::hint::cold_path();
    locate::find(host, packet, attempt, AT as u32)
}

/// `guarded` is the sender, if floors are needed.
#[inline(always)]
fn judge<const AT: usize>(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    guarded: Option<&Sender>,
    attempt: &mut Attempt,
    headroom: &mut Headroom,
) -> Result<(), Stop> {
    if !attempt.charge_at::<AT>().ticket.has_slot() {
        core::hint::cold_path();
        locate::make_room(host, attempt, AT as u32)?;
    }
    let plan = &rule.hot[AT];
    let now = attempt.now;
    let charge = attempt.charge_at::<AT>();
    let empty_at = charge.ticket.empty_at();
    let mut weighing = match host.settings().has_customers() && charge.is_account() {
        true => plan.weigh_account(empty_at, now, packet.origin.size, &packet.customer),
        false => plan.weigh(empty_at, now, packet.origin.size, 1),
    };
    charge.weighing.issued = weighing.issued;
    charge.weighing.balance = weighing.balance;
    charge.cost = weighing.cost;
    charge.next = weighing.charged();
    headroom.note_balance(plan, weighing.balance);
    if let Some(sender) = guarded {
        core::hint::cold_path();
        let floor = floors::of(host, plan, sender, charge.seen(weighing.balance));
        headroom.note_floor(plan, sender, weighing.balance, floor);
        weighing = weighing.with_floor(floor, &plan.bucket);
    }
    if !weighing.fits() {
        core::hint::cold_path();
        let may_cache = weighing.balance <= plan.cache_up_to;
        return Err(Stop::Refused(attempt.refusal(plan, AT as u32, may_cache)));
    }
    Ok(())
}

#[inline(always)]
fn charge<const AT: usize>(host: &impl Host, packet: &Packet, attempt: &mut Attempt) -> Option<()> {
    if commit::swap(host, packet, attempt.charge_at::<AT>()) {
        return Some(());
    }
    core::hint::cold_path();
    (0..AT as u32).for_each(|position| commit::refund(host, packet, attempt, position));
    None
}
