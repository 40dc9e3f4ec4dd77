//! All that follows from the meters' ruling, besides the verdict.

use bytemuck::NoUninit;

use super::{
    drop_cache::{self, ALL_FLOWS, NO_SIZE, Variant},
    meter::attempt::{Attempt, Cause},
    sample,
    share::{
        self,
        floors::Headroom,
        learn::{Admission, Visit},
        sender::Sender,
    },
    strikes::{self, Offence},
};
use crate::{
    host::{Carrier, Host},
    layout::{
        counters::Reason,
        plan::{BANNED_RULE, KeyedBy, RulePlan},
        sharing::Guard,
    },
    parse::{Origin, Packet, marking::Marks},
    sharing::known::Standing,
    step::{apply, scalars, step},
    table::Table,
};

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub(super) struct Refusal {
    pub cause: Cause,
    pub variant: Variant,
}
scalars!(Refusal);

#[apply(step)]
pub(super) fn after_admission(
    host: &impl Host,
    origin: &Origin,
    sender: &Sender,
    attempt: &Attempt,
    headroom: Headroom,
) {
    count_admission(host, origin, attempt.rule(host), sender, attempt, headroom);
}

/// Counts the packet for its source, for a cluster and for fair sharing.
#[inline(always)]
pub(super) fn count_admission(
    host: &impl Host,
    origin: &Origin,
    rule: &RulePlan,
    sender: &Sender,
    attempt: &Attempt,
    headroom: Headroom,
) {
    let source = attempt.source();
    let mut passed = 0;
    if let Some(tally) = Table(host).passed(source.ticket.index()) {
        tally.add(origin.segments.into(), origin.size.into());
        passed = tally.packets.own();
    } else if !source.ticket.has_slot()
        && let Some(cpu) = host.cpu()
    {
        cpu.bypassed.bump(origin.segments.into());
    }
    if host.control().is_some_and(|control| attempt.now < control.cluster.until.get()) {
        count_for_cluster(host, origin, attempt);
    }
    if share::sender::matters(host, rule) && sender.is_contested() {
        count_usage(host, origin, sender, attempt);
    }
    let accrued = source.weighing.issued.wrapping_sub(source.ticket.empty_at());
    if share::learn::matters(host, rule)
        && let Some(visit) = Visit::if_due(origin, &rule.hot[0], passed, accrued)
    {
        let admission =
            Admission { now: attempt.now, visit, source: source.ticket.index(), headroom };
        share::learn::learn(host, origin, rule, sender, &admission);
    }
}

#[apply(step)]
#[needs(has_known_sources)]
fn count_usage(host: &impl Host, origin: &Origin, sender: &Sender, attempt: &Attempt) {
    share::record::admission(host, origin, attempt.rule(host), sender);
    for position in attempt.positions(host) {
        let reading = attempt.charge(position).reading(attempt.plan(host, position));
        share::record::admission_at(host, origin, sender, &reading);
    }
}

#[apply(step)]
fn count_for_cluster(host: &impl Host, origin: &Origin, attempt: &Attempt) {
    for position in attempt.positions(host) {
        count_bucket_for_cluster(host, origin, attempt, position);
    }
}

/// A cluster reads what a bucket was charged from its slot's count. The first bucket's has it already.
#[apply(step)]
fn count_bucket_for_cluster(
    host: &impl Host,
    origin: &Origin,
    attempt: &Attempt,
    position: u32,
) -> Option<()> {
    let plan = attempt.plan(host, position);
    let charge = attempt.charge(position);
    (plan.busy_mask != u64::MAX && charge.cost != 0).then_some(())?;
    let slot = Table(host).handle(charge.ticket)?;
    let (count, step) = plan.usage(slot.passed(), origin.segments, origin.size);
    if position != 0 {
        count.add(step);
    }
    // A slot is reported whenever its count passes a round number, which a forged source's never does.
    if count.get() & plan.busy_mask < step {
        host.busy_slots()?.push(charge.ticket.index());
    }
    Some(())
}

#[inline(always)]
pub(super) fn mark(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    rule: &RulePlan,
    marks: Marks,
) {
    if host.settings().has_marks
        && marks != Marks::default()
        && !packet.tunnel.is_sealed
        && !rule.dry_run
    {
        write_marks(host, frame, &packet.origin, marks);
    }
}

#[apply(step)]
#[needs(has_marks)]
fn write_marks(_host: &impl Host, frame: &impl Carrier, origin: &Origin, marks: Marks) {
    frame.mark(origin, marks);
}

/// Gives whether the refusal was not its source's doing.
#[inline(always)]
pub(super) fn after_refusal(
    host: &impl Host,
    packet: &Packet,
    sender: &mut Sender,
    attempt: &Attempt,
    refusal: Refusal,
) -> bool {
    let is_collateral = count_refusal(host, packet, sender, attempt, refusal);
    let Cause { reason, is_early, .. } = refusal.cause;
    if host.settings().bans.has_automatic() && reason == Reason::SourceLimit {
        let slot = attempt.source().ticket.index();
        let offence = Offence { slot, is_spoofed: is_collateral, is_early, padding: [0; 2] };
        strikes::strike(host, packet, attempt.rule(host), offence);
    }
    is_collateral
}

/// For fair sharing, for its source, and in the drop cache.
#[apply(step)]
fn count_refusal(
    host: &impl Host,
    packet: &Packet,
    sender: &mut Sender,
    attempt: &Attempt,
    refusal: Refusal,
) -> bool {
    let origin = &packet.origin;
    let rule = attempt.rule(host);
    let Cause { reason, position, mut may_cache, .. } = refusal.cause;
    let plan = host.plans().bucket_of(rule, position.into());
    let mut is_collateral = reason.is_of_a_shared_limit();
    let mut is_loss_of_known = false;
    if share::sender::matters(host, rule) {
        share::sender::recognise_once(host, origin, sender);
        if is_collateral && plan.is_shared_fairly() {
            let reading = attempt.charge(position.into()).reading(plan);
            may_cache &= share::record::refusal(host, packet, rule, sender, &reading);
            is_loss_of_known = sender.standing == Standing::Known;
        }
        may_cache &= sender.is_settled();
        is_collateral |= sender.standing == Standing::Spoofed;
    }

    // What the cache refuses is never sampled, which keeps that check off its path.
    let is_sampled = |cpu| sample::is_wanted(host, cpu, origin, rule.row, reason);
    may_cache = may_cache && origin.segments == 1 && !host.cpu().is_some_and(is_sampled);
    let is_of_a_flow = host.settings().has_flow_keys && plan.keyed_by != KeyedBy::Source;
    let source = attempt.source();
    let entry = drop_cache::Entry {
        key: refusal.variant.key(source.key.hash),
        slot: source.ticket.index(),
        reason,
        is_collateral,
        is_loss_of_known,
        from_size: match plan.bucket.cost_per_byte {
            _ if !may_cache => NO_SIZE,
            0 => 0,
            // A smaller packet might still fit.
            _ => origin.size,
        },
        flow_tag: match u32::from(rule.place) {
            BANNED_RULE => packet.ban_tag,
            _ if is_of_a_flow => packet.flow.tag(origin.source),
            _ => ALL_FLOWS,
        },
    };
    drop_cache::record(host, origin, &entry);
    if plan.guard == Guard::Source && sender.standing != Standing::Unknown {
        Table(host).set_drained(attempt.charge(position.into()).ticket.index(), true);
    }
    is_collateral
}
