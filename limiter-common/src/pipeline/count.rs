//! The one place where frames are counted, which also turns a reason into a verdict.

use super::Host;
use crate::{
    layout::{
        counters::{REASONS, Reason},
        cpu::Cpu,
        plan::RulePlan,
    },
    opaque::bounded,
    parse::Origin,
};

/// Numbered as XDP numbers them.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Drop = 1,
    Pass = 2,
}

#[inline(always)]
pub(super) fn metered(cpu: &Cpu, rule: &RulePlan, reason: Reason, origin: &Origin) -> Verdict {
    for_reason(cpu, rule.row, rule.dry_run, reason, origin)
}

/// For a frame that matched a rule with no limit, or no rule at all.
#[inline(always)]
pub(super) fn unmetered(
    host: &impl Host,
    cpu: &Cpu,
    rule: Option<u32>,
    reason: Reason,
    origin: &Origin,
) -> Verdict {
    match rule {
        Some(rule) => metered(cpu, host.plans().rule(rule), reason, origin),
        None => {
            for_reason(cpu, host.settings().no_rule_row, host.settings().dry_run, reason, origin)
        }
    }
}

#[inline(always)]
fn for_reason(cpu: &Cpu, row: u8, dry_run: bool, reason: Reason, origin: &Origin) -> Verdict {
    match reason.is_drop() {
        true => dropped(cpu, row, dry_run, reason as u8, origin),
        false => passed(cpu, row, reason, origin),
    }
}

#[inline(always)]
pub(super) fn passed(cpu: &Cpu, row: u8, reason: Reason, origin: &Origin) -> Verdict {
    let column = bounded::<REASONS>(reason as u32);
    cpu.tallies[usize::from(row)][column].bump(origin.segments.into(), origin.size);
    Verdict::Pass
}

/// `column` is a [`Reason`] as the drop cache stores it.
#[inline(always)]
pub(super) fn dropped(cpu: &Cpu, row: u8, dry_run: bool, column: u8, origin: &Origin) -> Verdict {
    let row = &cpu.tallies[usize::from(row)];
    if dry_run {
        core::hint::cold_path();
        row[Reason::DryRun as usize].bump(origin.segments.into(), origin.size);
        return Verdict::Pass;
    }
    row[bounded::<REASONS>(column.into())].bump(origin.segments.into(), origin.size);
    Verdict::Drop
}
