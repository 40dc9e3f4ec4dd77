//! The meter stage: reads every bucket of a rule, judges the packet, and then charges them all.
//!
//! The clock is read after the buckets, as one that another CPU charged at a later time would look
//! short. A charge that loses a race refunds the earlier ones, and the packet gets another
//! *attempt*, up to eight.
//!
//! From the third, a charge is an addition, which cannot lose. In the last, a bucket that still has
//! no slot counts as full, and a window whose log is still locked is held by its bucket alone. Both
//! count as forgotten early.

pub(super) mod attempt;
pub(super) mod commit;
mod judge;
pub mod locate;
pub(super) mod passage;
mod queue;

use self::{
    attempt::{ATTEMPTS, Attempt, Cause, Stop},
    passage::Passage,
};
use super::share::{self, sender::Sender};
use crate::{
    host::Host,
    layout::plan::{Part, RulePlan},
    parse::Packet,
    step::{apply, step},
    table::Table,
};

pub(super) enum Ruling {
    /// It has been charged, and its [`Passage`] says how it goes on.
    Admitted,
    Refused(Cause),
    /// XDP has checked the packet, and tc is to charge and count it.
    LeftToTc,
}

/// An attempt that loses a race to another CPU is repeated, a few times at most.
#[inline(always)]
pub(super) fn charge(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    sender: &mut Sender,
    attempt: &mut Attempt,
    passage: &mut Passage,
) -> Ruling {
    attempt.begin(rule);
    for _ in 0..ATTEMPTS {
        match try_once(host, packet, sender, attempt, passage) {
            Ok(()) if attempt.rule(host).part == Part::Check => return Ruling::LeftToTc,
            Ok(()) => return Ruling::Admitted,
            Err(Stop::Refused(cause)) => return Ruling::Refused(cause),
            Err(Stop::Raced) => attempt.retry(),
        }
    }
    // Each of the later attempts saw tokens, and found them taken an instant later.
    Ruling::Refused(Cause::CONTENDED)
}

#[apply(step)]
fn try_once(
    host: &impl Host,
    packet: &Packet,
    sender: &mut Sender,
    attempt: &mut Attempt,
    passage: &mut Passage,
) -> Result<(), Stop> {
    let rule = attempt.rule(host);
    passage.begin(rule);
    for position in attempt.positions(host) {
        locate::find(host, packet, attempt, position);
    }
    // Only now, so that no bucket was charged at a later time than this. It would seem to be short.
    attempt.now = host.now();
    let drops = || Table(host).drops(attempt.source().ticket.index());
    let has_floors = share::floors::are_needed(host, rule, sender, drops);
    if has_floors {
        share::sender::recognise_once(host, &packet.origin, sender);
    }
    for position in attempt.positions(host) {
        // Only when its turn comes, so that a refused source cannot fill the table with its flows.
        locate::make_room(host, attempt, position)?;
        let floor = if has_floors { judge::floor(host, sender, attempt, position) } else { 0 };
        attempt.charge_mut(position).floor = floor;
        judge::bucket(host, packet, attempt, position, passage)?;
        if has_floors {
            judge::note_floor(host, sender, attempt, position, &mut passage.headroom);
        }
    }
    if host.settings().has_backlogs {
        queue::consider(host, packet, attempt, passage)?;
    }
    if attempt.rule(host).part == Part::Check {
        return Ok(());
    }
    commit::all(host, packet, attempt, passage)?;
    if host.settings().has_backlogs {
        queue::depart::join_all(host, packet, attempt, passage);
    }
    if attempt.rule(host).part == Part::Queue && !passage.skips_the_queue {
        passage.departure = attempt.now + passage.wait;
    }
    if passage.wait != 0
        && !attempt.plan(host, 0).is_dry
        && let Some(cpu) = host.cpu()
    {
        cpu.delay_microseconds
            .bump((passage.wait + 500) / 1000 * u64::from(packet.origin.segments));
    }
    Ok(())
}
