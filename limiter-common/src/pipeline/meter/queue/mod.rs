//! The tree of shares: totals, then subnets, nodes, senders and flows.
//!
//! Each level has a backlog, and is shared among the next by [one pace](crate::sharing::pace). A packet
//! waits only for its own flow's backlog, and a drop or a mark falls only on a flow that has one.
//! The buckets keep the bounds, so nothing here has to be exact between CPUs.

pub(super) mod depart;
mod descend;
mod path;
mod signal;

use super::{
    attempt::{Attempt, Stop},
    passage::Passage,
};
use crate::{host::Host, parse::Packet};

/// After every bucket has been judged. It adds the packet to no backlog.
#[inline(always)]
pub(super) fn consider(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    passage: &mut Passage,
) -> Result<(), Stop> {
    path::follow(host, packet, attempt, &mut passage.queueing);
    if passage.queueing.depth == 0 {
        return Ok(());
    }
    descend::descend(host, &mut passage.queueing);
    signal::judge(host, packet, attempt, passage)
}
