//! What a limit that delays does beyond its bucket: it shares a total fairly, keeps a standing queue
//! short, and lets light flows go first. docs/shaping.md shows how the three fit together.
//!
//! The buckets keep the bounds, so nothing here has to be exact between CPUs.

pub(super) mod depart;
mod find;
mod signal;

use super::{
    attempt::{Attempt, Stop},
    passage::Passage,
};
use crate::{
    host::Host,
    parse::Packet,
    step::{apply, step},
};

/// After a bucket has been judged.
#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn consider(
    host: &impl Host,
    packet: &Packet,
    attempt: &mut Attempt,
    position: u32,
    passage: &mut Passage,
) -> Result<(), Stop> {
    let plan = attempt.plan(host, position);
    let now = attempt.now;
    let charge = attempt.charge_mut(position);
    if plan.queue.is_fair != 0 {
        find::steer(host, plan, charge.weighing.balance, now);
    }
    if !find::has_backlog(plan, charge) || find::backlog(host, packet, plan, charge, now).is_none()
    {
        return Ok(());
    }
    signal::judge(host, packet, attempt, position, passage)
}
