//! Before the meters: finds out who the sender is, and refuses the bulk of a flood without the table.

use super::{overruns, recognise, record};
use crate::{
    layout::{
        key::LimitId,
        plan::Hook,
        sharing::{CLASSES, Guard, SIGNATURES, line_of},
        slot::LIMIT_PLACES,
    },
    opaque::bounded,
    pipeline::{Carrier, Host, Progress, Work, prefetch, steps},
    sharing::{
        known::{Entry, Standing},
        recent, signature,
        usage::Usage,
    },
    table::Table,
};

const GUARANTEE_BEGINS_AFTER: u64 = 500_000_000;

/// A rule whose shared limits are not overrun pays only for finding that out.
#[inline(always)]
pub(in crate::pipeline) fn refuses(
    host: &impl Host,
    frame: &impl Carrier,
    work: &mut Work,
) -> bool {
    let Some(overruns) = overruns(host, work) else { return false };
    let sender = &mut work.sender;
    (sender.standing, sender.is_total_overrun, sender.is_subnet_overrun) =
        (Standing::Unchecked, false, false);
    if overruns.total.last_at.get() | overruns.subnet.last_at.get() == 0 {
        return false;
    }
    sender.now = host.coarse_now();
    sender.is_total_overrun = overruns.total.is_on(sender.now);
    sender.is_subnet_overrun = overruns.subnet.is_on(sender.now);
    if !sender.is_contested() {
        return false;
    }
    if !host.settings().has_flow_rules {
        frame.call::<steps::ParseFlow>(host, work);
    }
    host.call::<steps::Screen>(work) == Progress::Refused
}

#[inline(always)]
pub(in crate::pipeline) fn screen(host: &impl Host, work: &mut Work) -> Option<Progress> {
    prefetch::lines_of_source(host, work);
    recognise(host, work)?;
    let (now, hash) = (work.sender.now, work.sender.hash);
    if work.sender.standing == Standing::Known {
        let entry = &host.known_line(line_of(hash))?.0[bounded::<8>(work.sender.place)];
        work.sender.level = Entry(entry.get()).usage().level(now);
        return Some(Progress::Continue);
    }
    let recent = &host.source_filter(line_of(hash))?.recent;
    let (counted, class) =
        recent::count(recent.get(), hash, host.settings().hook == Hook::TcIngress, now);
    recent.set(counted);
    work.sender.class = class;
    if !work.sender.is_total_overrun {
        return Some(Progress::Continue);
    }

    let (sharing, row) = (host.sharing()?, host.plans().rule(work.rule).row);
    let signature = signature::of(&work.packet, row, host.settings().secret[4]) as u32;
    let usage = &sharing.signatures[bounded::<CLASSES>(class)][bounded::<SIGNATURES>(signature)];
    let overruns = &sharing.rules[usize::from(row)];
    let level = Usage(usage.get()).level(now);
    let mut together = Usage(overruns.classes[bounded::<CLASSES>(class)].get()).level(now);
    let limit_id = overruns.total.limit_id.get() as LimitId;
    let plan = host.plans().bucket(limit_id);
    // The bucket is empty when an overrun begins, and known sources need its first tokens.
    if now < overruns.total.steady_since.get() + GUARANTEE_BEGINS_AFTER {
        together = together.max(plan.floors.guaranteed_level);
    }
    (work.sender.signature, work.sender.level, work.sender.together) = (signature, level, together);

    // A busy source goes on to the table, which counts its drops and holds it to its own limit.
    if class >= recent::BUSY || plan.limit_id != limit_id || plan.guard != Guard::Total {
        return Some(Progress::Continue);
    }
    let empty_at = Table(host).total(limit_id)?.ticket.empty_at();
    let issued = plan.clock.read(if plan.floors.is_deep != 0 { now } else { host.now() });
    let needs = plan.bucket.needs(plan.bucket.cost(work.packet.origin.size));
    let floor = plan.floors.for_unknown(level, together) as i64;
    let balance = plan.bucket.balance(empty_at, issued);
    if balance >= (needs + floor).min(plan.bucket.capacity as i64) {
        return Some(Progress::Continue);
    }
    (work.reason, work.is_blameless) = (plan.drop_reason, true);
    if record::is_out_of_tokens(
        &sharing.held_back[usize::from(limit_id) % LIMIT_PLACES],
        plan,
        balance,
        needs,
    ) {
        record::note_overrun(host, &overruns.total, plan, now);
    }
    record::count_refusal(host, work, row);
    Some(Progress::Refused)
}
