//! What a limit that delays does beyond its bucket: it shares a total fairly, keeps a standing queue
//! short, and lets light flows go first. docs/shaping.md shows how the three fit together.
//!
//! The buckets keep the bounds, so nothing here has to be exact between CPUs.

pub(super) mod depart;
pub(super) mod find;
pub(super) mod signal;

use bytemuck::Zeroable;

use super::{Host, Progress, Work, customers, steps};
use crate::layout::{
    counters::Reason,
    key::stir,
    queueing::{FLOWS, QueuePlan},
};

/// What all of a packet's backlogs together make of it.
#[repr(C)]
#[derive(Zeroable)]
pub(super) struct Queueing {
    /// The longest of them.
    pub longest: u64,
    /// The hash of its flow, and what that flow has lately sent, as a time.
    pub flow: u64,
    pub flow_owes: u64,
    /// The most that it costs, and may owe, under any of them.
    pub light_cost: u64,
    pub light_allowance: u64,
    pub is_light: bool,
    /// Whether the rest is set.
    pub meets_backlog: bool,
}

/// The backlog that a packet meets at one bucket.
#[repr(C)]
#[derive(Zeroable)]
pub(super) struct Place {
    /// Whose it is.
    pub tag: u64,
    pub pace: u64,
    /// In nanoseconds.
    pub length: u64,
    pub index: u32,
    /// The place that a sender without one gets if it is admitted. Otherwise zero.
    pub vacancy: u32,
}

/// After a bucket has been judged.
#[inline(always)]
pub(super) fn consider(host: &impl Host, work: &mut Work) -> Progress {
    host.call::<steps::SteerShares>(work);
    if host.call::<steps::FindBacklog>(work) != Progress::Continue {
        return Progress::Continue;
    }
    let judged = host.call::<steps::JudgeBacklog>(work);
    if judged == Progress::Refused && customers::is_in_hand(host, work) {
        work.reason = Reason::CustomerLimit;
    }
    judged
}

/// A bucket with tokens has none, but a sender's share of it may.
#[inline(always)]
fn has_backlog(host: &impl Host, work: &mut Work) -> bool {
    let plan = &work.plan(host).queue;
    plan.is_fair != 0 || (plan.is_managed != 0 && work.charge().waits)
}

#[inline(always)]
fn flow_hash(host: &impl Host, work: &Work) -> u64 {
    let (id, settings) = (work.packet.flow_id(), host.settings());
    stir(stir(settings.secret[0] ^ u64::from(settings.hook.is_egress()) << 1, id.high), id.low)
}

#[inline(always)]
fn flow_index(hash: u64) -> u32 {
    (hash >> 32) as u32 % FLOWS
}

/// The packet's bytes, or its number under a rate in packets.
#[inline(always)]
fn amount(plan: &QueuePlan, work: &Work) -> u64 {
    let origin = &work.packet.origin;
    if plan.full_packet == 1 { origin.segments } else { origin.size }.into()
}
