//! Decides what one bucket makes of the packet, and charges nothing yet.

use bytemuck::NoUninit;

use super::{
    attempt::{Attempt, Effort, Stop},
    locate::bit_if_within,
    passage::Passage,
};
use crate::{
    host::Host,
    layout::{
        key::KeyHash,
        log::LOGS_IN_A_SET,
        meter::{ActionKind, Colour, Role},
        slot::WAYS,
    },
    meter::{account, bucket::Weighing, colour},
    opaque::opaque,
    parse::Packet,
    pipeline::share::{
        floors::{self, Headroom},
        sender::Sender,
    },
    step::{apply, scalars, step},
};

/// Works out the bucket's balance, and what the packet needs of it.
#[inline(always)]
fn weigh(host: &impl Host, packet: &Packet, attempt: &mut Attempt, position: u32) {
    let plan = attempt.plan(host, position);
    let now = attempt.now;
    let charge = attempt.charge_mut(position);
    let empty_at = charge.ticket.empty_at();
    let size = packet.origin.size_on(&host.settings().framing);
    charge.weighing = match host.settings().has_customers() && charge.is_account() {
        true => plan.weigh_account(empty_at, now, size, &packet.customer),
        false => plan.weigh(empty_at, now, size, packet.origin.segments),
    };
    charge.weighing = charge.weighing.with_floor(charge.floor, &plan.bucket);
    charge.next = empty_at;
    charge.cost = 0;
}

/// The balance that fair sharing has this sender leave in the bucket.
#[apply(step)]
#[needs(has_known_sources)]
pub(super) fn floor(host: &impl Host, sender: &Sender, attempt: &Attempt, position: u32) -> i64 {
    let plan = attempt.plan(host, position);
    let charge = attempt.charge(position);
    let balance = plan.bucket.balance(charge.ticket.empty_at(), plan.clock.read(attempt.now));
    floors::of(host, plan, sender, charge.seen(balance))
}

#[apply(step)]
#[needs(has_known_sources)]
pub(super) fn note_floor(
    host: &impl Host,
    sender: &Sender,
    attempt: &Attempt,
    position: u32,
    headroom: &mut Headroom,
) {
    let charge = attempt.charge(position);
    headroom.note_floor(
        attempt.plan(host, position),
        sender,
        charge.weighing.balance,
        charge.floor,
    );
}

#[apply(step)]
pub(super) fn bucket(
    host: &impl Host,
    packet: &Packet,
    attempt: &mut Attempt,
    position: u32,
    passage: &mut Passage,
) -> Result<(), Stop> {
    weigh(host, packet, attempt, position);
    let plan = attempt.plan(host, position);
    let weighing = attempt.charge(position).weighing;
    passage.headroom.note_balance(plan, weighing.balance);
    let mut fits = weighing.fits();
    let mut may_cache = weighing.balance <= plan.cache_up_to;
    if host.settings().has_windows() && plan.window.count != 0 {
        let room = consult_log(host, attempt, position, packet.origin.segments);
        if room == Room::Unknown && attempt.effort() != Effort::Last {
            return Err(Stop::Raced);
        }
        fits &= matches!(room, Room::Some | Room::Unknown);
        may_cache &= room == Room::NoneForLong;
    }
    if !host.settings().has_colours {
        if !fits {
            return Err(Stop::Refused(attempt.refusal(plan, position, may_cache)));
        }
        attempt.charge_mut(position).take(weighing.cost, weighing.needs);
        return Ok(());
    }
    attempt.charge_mut(position).fits = fits;
    match act_by_colour(host, packet, attempt, position, passage) {
        Fate::GoesOn => Ok(()),
        Fate::Dropped => Err(Stop::Refused(attempt.refusal(plan, position, false))),
        Fate::Hopeless => Err(Stop::Refused(attempt.refusal(plan, position, may_cache))),
    }
}

#[repr(u8)]
#[derive(Clone, Copy, NoUninit)]
enum Fate {
    GoesOn = 0,
    Dropped,
    /// Dropped, as any packet of its size would be until tokens arrive.
    Hopeless,
}

/// For a policy that has more to do with a packet than to pass or drop it.
#[apply(step)]
#[needs(has_colours)]
fn act_by_colour(
    host: &impl Host,
    packet: &Packet,
    attempt: &mut Attempt,
    position: u32,
    passage: &mut Passage,
) -> Fate {
    let plan = attempt.plan(host, position);
    let Weighing { balance, cost, needs, .. } = attempt.charge(position).weighing;
    let (colour, spare) = match plan.role {
        Role::Committed => return Fate::GoesOn,
        Role::Alone if attempt.charge(position).fits => (Colour::Green, balance),
        Role::Alone => (Colour::Red, balance),
        outer => {
            let committed = attempt.charge_mut(position.wrapping_sub(1));
            match colour::three_colour(outer, committed.weighing.balance, balance, cost as i64) {
                Colour::Green => {
                    committed.take(cost, needs);
                    (Colour::Green, balance)
                }
                colour => (colour, colour::spare(outer, committed.weighing.balance, balance)),
            }
        }
    };

    let charge = attempt.charge_mut(position);
    let is_account = host.settings().has_customers() && charge.is_account();
    let action = plan.actions.on(colour);
    let is_red = colour == Colour::Red;
    let borrows = is_red && matches!(action.kind, ActionKind::Ecn | ActionKind::Delay);
    let overdraft = match borrows {
        true if is_account => plan.overdraft_of_account(&packet.customer) as i64,
        true => plan.overdraft as i64,
        false => 0,
    };
    if is_account && packet.customer.is_suspended() {
        return Fate::Dropped;
    }
    if action.kind == ActionKind::Drop || (borrows && spare + overdraft < needs) {
        return if is_red { Fate::Hopeless } else { Fate::Dropped };
    }
    if action.kind == ActionKind::Ecn && !packet.flow.is_ecn_capable {
        return Fate::Dropped;
    }
    charge.has_log &= !is_red;
    if borrows || !is_red {
        charge.take(cost, needs - overdraft + (balance - spare));
    }
    if action.kind == ActionKind::Delay && !plan.queue.leaves_the_wait_to_flows() {
        let short = (needs - balance).max(0) as u64;
        let wait =
            if is_account { account::time_of(short) } else { plan.time_to_accrue.read(short) };
        passage.delay_by_at_least(wait);
    }
    passage.note(action);
    Fate::GoesOn
}

/// What a sliding window has left.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
enum Room {
    /// Another CPU has its log.
    Unknown = 0,
    Some,
    None,
    /// None for longer than the drop cache keeps a refusal.
    NoneForLong,
}
scalars!(Fate, Room);

/// If there is room, notes the log for the commit.
#[apply(step)]
#[needs(has_windows())]
fn consult_log(host: &impl Host, attempt: &mut Attempt, position: u32, packets: u32) -> Room {
    room_in_log(host, attempt, position, packets).unwrap_or(Room::Unknown)
}

#[inline(always)]
fn room_in_log(
    host: &impl Host,
    attempt: &mut Attempt,
    position: u32,
    packets: u32,
) -> Option<Room> {
    let plan = attempt.plan(host, position);
    let now = attempt.now;
    // A window over all sources has one log for both families.
    let hash =
        if plan.is_total { KeyHash(plan.total_hash) } else { attempt.charge(position).key.hash };
    let mut seen = host.best_for(hash, held_logs(host, attempt, host.set_of(hash)), now)?;
    if host.log(seen.index)?.hash.get() != hash.0 {
        if plan.is_dry && host.is_needed(seen, now) {
            return Some(Room::Some);
        }
        if host.claim(&mut seen, hash, now)? {
            host.cpu()?.forgotten_early.bump(1);
        }
    }
    let wait = host.wait(seen, &plan.window, packets, now)?;
    if wait != 0 {
        host.note_refusal(seen);
        return Some(if wait > plan.window.cache_beyond { Room::NoneForLong } else { Room::None });
    }
    let charge = attempt.charge_mut(position);
    charge.log = seen;
    charge.has_log = true;
    Some(Room::Some)
}

/// The logs of this set that the packet's earlier windows are in.
#[inline(always)]
fn held_logs(host: &impl Host, attempt: &Attempt, set: u32) -> u64 {
    const { assert!(LOGS_IN_A_SET == WAYS) };
    attempt.positions(host).fold(0, |held, position| {
        let charge = attempt.charge(position);
        held | (bit_if_within(charge.log.index, set) * opaque(charge.has_log.into()))
    })
}
