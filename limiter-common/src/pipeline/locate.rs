//! Finds the slot of each of a packet's buckets, or makes room for it.

use super::{Host, Progress, Work, customers, work::POSITIONS};
use crate::{
    layout::{
        key::{Family, Key},
        plan::{BucketPlan, KeyedBy, Plans},
        slot::WAYS,
    },
    meter::rank::{FULL, rank},
    opaque::opaque,
    parse::Packet,
    table::{Candidate, Claim, FREE, Lookup, Table, Ticket, Victim},
};

/// Searches of a full group that one CPU makes in a tick before it takes a flood for granted.
/// From then on a home whose resident owes nothing is taken without reading the other seven lines.
const CROWDED_SEARCHES_PER_TICK: u64 = 32;

/// Which of a limit's buckets the packet draws on.
#[inline(always)]
pub fn key_of(host: &impl Host, plan: &BucketPlan, packet: &Packet) -> Key {
    let (settings, Packet { origin, flow, .. }) = (host.settings(), packet);
    let (family, address) = match plan.keyed_by {
        KeyedBy::Destination if settings.has_flow_keys => (flow.family, flow.destination),
        KeyedBy::Flow if settings.has_flow_keys => (Family::Ipv6, packet.flow_id()),
        _ => (origin.family, origin.source),
    };
    plan.keyings.of(family, address).key(address, &settings.secret)
}

#[inline(always)]
pub(super) fn find(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let plan = work.plan(host);
    name(host, work, plan);
    match customers::has_account(host, work, plan) {
        true => customers::read(host, work)?,
        false => find_in_table(host, work, plan)?,
    }
    Some(Progress::Continue)
}

/// Starts the charge of the bucket in hand.
#[inline(always)]
pub(super) fn name(host: &impl Host, work: &mut Work, plan: &BucketPlan) {
    let key = key_of(host, plan, &work.packet);
    let charge = work.charge();
    (charge.key, charge.floor) = (key, 0);
    (charge.has_log, charge.is_log_locked, charge.is_charged) = (false, false, false);
}

#[inline(always)]
fn find_in_table(host: &impl Host, work: &mut Work, plan: &BucketPlan) -> Option<()> {
    let charge = work.charge();
    charge.ticket = if plan.is_total {
        Table(host).total(plan.limit_id)?.ticket
    } else {
        match Table(host).find(&charge.key)? {
            Lookup::Found(handle) => handle.ticket,
            Lookup::Absent(absence) => {
                charge.absence = absence;
                Ticket::without_slot(0)
            }
        }
    };
    Some(())
}

#[inline(always)]
pub(super) fn choose_victim(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (cpu, tick) = (host.cpu()?, u64::from(host.tick()));
    if cpu.search_tick.get() != tick {
        cpu.search_tick.set(tick);
        cpu.crowded_searches.set(0);
    }
    let enough = if cpu.crowded_searches.get() >= CROWDED_SEARCHES_PER_TICK { FULL } else { FREE };
    let hash = work.charge().key.hash;
    let held = held_ways(work, Table(host).home(hash) / WAYS as u32);
    let rank = |candidate| rank_of(host.plans(), candidate, work.now);
    work.victim = Table(host).choose_victim(hash, held, enough, rank).unwrap_or(Victim::NONE);
    Some(Progress::Continue)
}

/// The slots of this group that the packet's other buckets are in. To evict one of them would only
/// make the packet start again, and again.
#[inline(always)]
fn held_ways(work: &Work, group: u32) -> u64 {
    let mut held = 0;
    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        held |= bit_if_within(work.charges[position as usize].ticket.index(), group);
    }
    held
}

/// The bit for the way of slot `index` if that is in `group`, and otherwise zero. It has no branch,
/// which the verifier would walk both ways for each bucket.
#[inline(always)]
pub(super) fn bit_if_within(index: u32, group: u32) -> u64 {
    let is_within = opaque(((index / WAYS as u32) ^ group).into()).wrapping_sub(1) >> 63;
    opaque(is_within) << (index % WAYS as u32)
}

/// How little is lost by evicting a resident.
#[inline(always)]
pub fn rank_of(plans: &Plans, candidate: Candidate, now: u64) -> i64 {
    let plan = plans.bucket(candidate.limit_id);
    if plan.limit_id != candidate.limit_id {
        // Its limit has been removed.
        return FREE;
    }
    rank(plan, candidate.empty_at, plan.clock.read(now), candidate.drops)
}

#[inline(always)]
pub(super) fn claim(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (cpu, plan, victim) = (host.cpu()?, work.plan(host), work.victim);
    let full = plan.bucket.full(plan.clock.read(work.now));
    let must_go_on = work.is_last_attempt() || victim.is_none();
    let charge = work.charge();
    let claim = Table(host).claim(&charge.key, &charge.absence, &victim, full);
    if !matches!(claim, Claim::Raced) {
        cpu.evicted_in_debt.bump((victim.rank < FULL).into());
        cpu.crowded_searches.bump((victim.rank != FREE).into());
    }
    if let Claim::Made(ticket) = claim {
        cpu.newcomers.bump(1);
        charge.ticket = ticket;
    } else {
        must_go_on.then_some(())?;
        cpu.evicted_in_debt.bump(1);
        charge.ticket = Ticket::without_slot(full);
    }
    Some(Progress::Continue)
}
