//! Finds the slot of each of a packet's buckets, or makes room for it.

use super::attempt::{Attempt, Effort, Stop};
use crate::{
    host::Host,
    layout::{
        key::{Family, Key},
        plan::{BucketPlan, KeyedBy, Plans},
        slot::WAYS,
    },
    meter::rank::{ENFORCED_DEBT, FULL, rank},
    opaque::opaque,
    parse::Packet,
    pipeline::customers,
    step::{apply, step},
    table::{Candidate, Claim, FREE, Lookup, Table, Ticket, Victim},
};

/// Searches of a full group that one CPU makes in a tick before it takes a flood for granted.
/// From then on a home whose resident owes nothing is taken without reading the other seven lines.
const CROWDED_SEARCHES_PER_TICK: u64 = 32;

/// Which of a limit's buckets the packet draws on.
#[inline(always)]
pub fn key_of(host: &impl Host, plan: &BucketPlan, packet: &Packet) -> Key {
    let settings = host.settings();
    let Packet { origin, flow, .. } = packet;
    let (family, address) = match plan.keyed_by {
        KeyedBy::Destination if settings.has_flow_keys => (flow.family, flow.destination),
        KeyedBy::Flow if settings.has_flow_keys => (Family::Ipv6, flow.id(origin.source)),
        _ => (origin.family, origin.source),
    };
    plan.keyings.of(family, address).key(address, &settings.secret)
}

/// Starts the charge at this position, by reading its bucket if there is one.
#[apply(step)]
pub(in crate::pipeline) fn find(
    host: &impl Host,
    packet: &Packet,
    attempt: &mut Attempt,
    position: u32,
) -> Option<()> {
    let plan = attempt.plan(host, position);
    let charge = attempt.charge_mut(position);
    charge.key = key_of(host, plan, packet);
    charge.has_log = false;
    charge.ticket = if customers::has_account(host, plan) {
        charge.key.hash = customers::hash(host, &packet.customer);
        charge.is_dry = plan.is_dry;
        account(host, packet, plan)?
    } else if plan.is_total {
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
pub(in crate::pipeline) fn account(
    host: &impl Host,
    packet: &Packet,
    plan: &BucketPlan,
) -> Option<Ticket> {
    let bucket = host.account(packet.customer.account)?.bucket(plan.is_dry);
    Some(Ticket::outside_the_table(bucket.get()))
}

/// Gives the bucket at this position a slot, if it has none.
#[inline(always)]
pub(in crate::pipeline) fn make_room(
    host: &impl Host,
    attempt: &mut Attempt,
    position: u32,
) -> Result<(), Stop> {
    if attempt.charge(position).ticket.has_slot() {
        return Ok(());
    }
    take_slot(host, attempt, position).ok_or(Stop::Raced)
}

#[apply(step)]
fn take_slot(host: &impl Host, attempt: &mut Attempt, position: u32) -> Option<()> {
    let victim = choose_victim(host, attempt, position)?;
    claim(host, attempt, position, &victim)
}

#[inline(always)]
fn choose_victim(host: &impl Host, attempt: &Attempt, position: u32) -> Option<Victim> {
    let cpu = host.cpu()?;
    let tick = u64::from(host.tick());
    if cpu.search_tick.get() != tick {
        cpu.search_tick.set(tick);
        cpu.crowded_searches.set(0);
    }
    let enough = if cpu.crowded_searches.get() >= CROWDED_SEARCHES_PER_TICK { FULL } else { FREE };
    let hash = attempt.charge(position).key.hash;
    let held = held_ways(host, attempt, Table(host).home(hash) / WAYS as u32);
    let rank = |candidate| rank_resident(host, &candidate, attempt.now);
    Table(host).choose_victim(hash, held, enough, rank)
}

/// The slots of this group that the packet's other buckets are in. To evict one of them would only
/// make the packet start again, and again.
#[inline(always)]
fn held_ways(host: &impl Host, attempt: &Attempt, group: u32) -> u64 {
    let way = |position| bit_if_within(attempt.charge(position).ticket.index(), group);
    attempt.positions(host).fold(0, |held, position| held | way(position))
}

/// The bit for the way of slot `index` if that is in `group`, and otherwise zero. It has no branch,
/// which the verifier would walk both ways for each bucket.
#[inline(always)]
pub(super) fn bit_if_within(index: u32, group: u32) -> u64 {
    let is_within = opaque(((index / WAYS as u32) ^ group).into()).wrapping_sub(1) >> 63;
    opaque(is_within) << (index % WAYS as u32)
}

#[apply(step)]
fn rank_resident(host: &impl Host, candidate: &Candidate, now: u64) -> i64 {
    rank_of(host.plans(), candidate, now)
}

/// How little is lost by evicting a resident.
#[inline(always)]
pub fn rank_of(plans: &Plans, candidate: &Candidate, now: u64) -> i64 {
    let plan = plans.bucket(candidate.limit_id);
    if plan.limit_id != candidate.limit_id {
        // Its limit has been removed.
        return FREE;
    }
    rank(plan, candidate.empty_at, plan.clock.read(now), candidate.drops)
}

#[inline(always)]
fn claim(host: &impl Host, attempt: &mut Attempt, position: u32, victim: &Victim) -> Option<()> {
    let cpu = host.cpu()?;
    let plan = attempt.plan(host, position);
    let full = plan.bucket.full(plan.clock.read(attempt.now));
    let must_go_on = attempt.effort() == Effort::Last || victim.is_none();
    let charge = attempt.charge_mut(position);
    if plan.is_dry && victim.rank < ENFORCED_DEBT {
        charge.ticket = Ticket::without_slot(full);
        return Some(());
    }
    let claim = Table(host).claim(&charge.key, &charge.absence, victim, full);
    if !matches!(claim, Claim::Raced) {
        cpu.forgotten_early.bump((victim.rank < ENFORCED_DEBT).into());
        cpu.crowded_searches.bump((victim.rank != FREE).into());
    }
    if let Claim::Made(ticket) = claim {
        cpu.newcomers.bump(1);
        charge.ticket = ticket;
    } else {
        must_go_on.then_some(())?;
        cpu.forgotten_early.bump(1);
        charge.ticket = Ticket::without_slot(full);
    }
    Some(())
}
