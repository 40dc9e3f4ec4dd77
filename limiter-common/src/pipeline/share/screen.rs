//! Before the meters: finds out who the sender is, and refuses the bulk of a flood without the table.

use super::{
    record,
    sender::{Sender, overruns},
};
use crate::{
    host::Host,
    layout::{counters::Reason, key::LimitId, plan::RulePlan, sharing::Guard},
    parse::Packet,
    sharing::{known::Standing, recent},
    step::{apply, step},
    table::Table,
};

/// Fills in the sender. A rule whose shared limits are not overrun pays only for finding that out.
#[inline(always)]
pub fn before_the_meters(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    sender: &mut Sender,
) -> Option<Reason> {
    sender.begin(host, rule);
    sender.is_contested().then_some(())?;
    screen(host, packet, rule, sender)
}

#[apply(step)]
#[needs(has_known_sources)]
fn screen(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    sender: &mut Sender,
) -> Option<Reason> {
    let refusal = refusal(host, packet, rule, sender);
    sender.count_packet(host);
    refusal
}

/// For a contested rule. It writes nothing shared unless it refuses.
#[inline(always)]
pub fn refusal(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    sender: &mut Sender,
) -> Option<Reason> {
    sender.identify(host, packet, rule)?;
    // A busy source goes on to the table, which counts its drops and holds it to its own limit.
    if sender.standing == Standing::Known
        || !sender.is_total_overrun
        || sender.class >= recent::BUSY
    {
        return None;
    }
    let overrun = &overruns(host, rule)?.total;
    let limit_id = overrun.limit_id.get() as LimitId;
    let plan = host.plans().bucket(limit_id);
    if plan.limit_id != limit_id || plan.guard != Guard::Total {
        return None;
    }
    let empty_at = Table(host).total(limit_id)?.ticket.empty_at();
    let now = if plan.floors.is_deep != 0 { sender.now } else { host.now() };
    let weighing = plan.weigh(empty_at, now, packet.origin.size_on(&host.settings().framing), 1);
    let floor = plan.floors.for_unknown(sender.level, sender.together) as i64;
    if weighing.with_floor(floor, &plan.bucket).fits() {
        return None;
    }
    let held_back = record::held_back_in_total(host.sharing()?, plan);
    if record::is_out_of_tokens(held_back, plan, weighing.balance, weighing.needs) {
        record::note_overrun(host, overrun, plan, sender.now);
    }
    record::count_refusal(host, rule, sender);
    Some(plan.drop_reason)
}
