//! The one place where frames are counted, which also turns a reason into a verdict.

use bytemuck::NoUninit;

use super::{sample, survey};
use crate::{
    host::{Carrier, Host},
    layout::{
        counters::{REASONS, Reason},
        cpu::Cpu,
        plan::RulePlan,
    },
    opaque::bounded,
    parse::{Origin, Packet},
    step::{apply, scalars, step},
};

/// Numbered as XDP numbers them.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
pub enum Verdict {
    Drop = 1,
    Pass = 2,
}
scalars!(Verdict);

#[apply(step)]
pub(super) fn in_rule(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    rule: &RulePlan,
    reason: Reason,
) -> Option<Verdict> {
    with_survey(host, frame, packet, (rule.row, rule.dry_run), reason)
}

#[apply(step)]
pub(super) fn without_rule(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    reason: Reason,
) -> Option<Verdict> {
    let settings = host.settings();
    with_survey(host, frame, packet, (settings.no_rule_row, settings.dry_run), reason)
}

#[inline(always)]
fn with_survey(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    (row, dry_run): (u8, bool),
    reason: Reason,
) -> Option<Verdict> {
    let verdict = in_row(host, frame, packet, (row, dry_run), reason);
    if packet.is_sampled {
        survey::take(host, frame, packet, row.into(), reason);
    }
    verdict
}

#[inline(always)]
pub(super) fn in_row(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    (row, dry_run): (u8, bool),
    reason: Reason,
) -> Option<Verdict> {
    let cpu = host.cpu()?;
    sample::offer(host, frame, cpu, &packet.origin, row, reason);
    let verdict = match reason.is_drop() {
        true => dropped(cpu, row, dry_run, reason as u8, &packet.origin),
        false => passed(cpu, row, reason, &packet.origin),
    };
    for_customer(host, packet, verdict);
    Some(verdict)
}

#[inline(always)]
pub(super) fn passed(cpu: &Cpu, row: u8, reason: Reason, origin: &Origin) -> Verdict {
    cpu.unsampled.bump(1);
    let column = bounded::<REASONS>(reason as u32);
    cpu.tallies[usize::from(row)][column].bump(origin.segments.into(), origin.size);
    Verdict::Pass
}

/// `column` is a [`Reason`] as the drop cache stores it.
#[inline(always)]
pub(super) fn dropped(cpu: &Cpu, row: u8, dry_run: bool, column: u8, origin: &Origin) -> Verdict {
    cpu.unsampled.bump(1);
    let row = &cpu.tallies[usize::from(row)];
    if dry_run {
        core::hint::cold_path();
        row[Reason::DryRun as usize].bump(origin.segments.into(), origin.size);
        return Verdict::Pass;
    }
    row[bounded::<REASONS>(column.into())].bump(origin.segments.into(), origin.size);
    Verdict::Drop
}

#[inline(always)]
pub(super) fn for_customer(host: &impl Host, packet: &Packet, verdict: Verdict) {
    if host.settings().has_customers()
        && let Some(account) = host.account(packet.customer.account)
    {
        let tally = if verdict == Verdict::Pass { &account.passed } else { &account.dropped };
        tally.add(packet.origin.segments.into(), packet.origin.size.into());
    }
}
