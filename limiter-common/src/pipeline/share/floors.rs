//! Beside the meters: the floor of each guarded bucket for this packet.

use super::applies;
use crate::{
    layout::{
        plan::BucketPlan,
        sharing::{Guard, SIGNATURES, is_overrun},
        word::Word,
    },
    opaque::bounded,
    pipeline::{Host, Progress, Work, work::Charge},
    sharing::{known::Standing, usage::Usage},
    table::Table,
};

/// A source's own bucket is guarded only once it has been overrun, and a shared one while it is.
#[inline(always)]
pub(in crate::pipeline) fn are_needed(host: &impl Host, work: &Work) -> bool {
    let source = || Table(host).handle(work.charges[0].ticket);
    applies(host, work.rule)
        && (work.sender.is_contested()
            || source().is_some_and(|its| its.dropped().packets.get() != 0))
}

#[inline(always)]
pub(in crate::pipeline) fn set(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, sender) = (work.plan(host), &work.sender);
    let (is_known, now) = (sender.standing == Standing::Known, sender.now);
    let floor = match plan.guard {
        Guard::Source if sender.standing == Standing::Impostor => {
            let source = Table(host).handle(work.charges[0].ticket)?;
            if source.dropped().packets.get() == 0 { 0 } else { plan.bucket.capacity / 2 }
        }
        Guard::Subnet if sender.is_subnet_overrun && !is_known => {
            let last_refusal =
                &host.sharing()?.last_refusal_in_subnets[subnet_place(work.charge())];
            is_overrun(last_refusal, now).then_some(())?;
            let usage = Usage(subnet_usage(host, work.charge())?.get());
            plan.floors.for_unknown_in_subnet(usage.level(now))
        }
        Guard::Total if sender.is_total_overrun && is_known => plan.floors.for_known(sender.level),
        Guard::Total if sender.is_total_overrun => {
            plan.floors.for_unknown(sender.level, sender.together)
        }
        _ => 0,
    };
    work.charge().floor = floor as i64;
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn subnet_usage<'a>(host: &'a impl Host, charge: &Charge) -> Option<&'a Word> {
    Some(&host.sharing()?.subnets[subnet_place(charge)])
}

#[inline(always)]
pub(super) fn subnet_place(charge: &Charge) -> usize {
    bounded::<SIGNATURES>((charge.key.hash.0 >> 32) as u32)
}

/// Notes how much a guarded bucket has to spare, which decides whether its senders become known.
#[inline(always)]
pub(in crate::pipeline) fn note_balance(
    work: &mut Work,
    plan: &BucketPlan,
    balance: i64,
    floor: i64,
) {
    let (depth, sender) = (plan.floors.depth as i64, &mut work.sender);
    let is_nearly_full = balance >= plan.bucket.capacity as i64 - (depth >> 2);
    match plan.guard {
        Guard::Subnet | Guard::Total => {
            sender.is_calm &= is_nearly_full;
            sender.has_room &= balance - floor >= depth >> 6;
        }
        // A flood in a known source's name must not become known beside it.
        Guard::Source if sender.standing == Standing::Impostor => {
            sender.may_learn &= is_nearly_full
        }
        _ => {}
    }
    if plan.guard == Guard::Total {
        sender.has_room &= !plan.floors.is_at_guarantee(sender.together);
        sender.is_behind_known |= balance < plan.floors.known_depth as i64;
    }
}
