//! Offers frames to a capture.
//!
//! Its reader keeps granting small allowances, so sampling stops by itself when the reader dies.

use crate::{
    host::{Carrier, Host},
    layout::{counters::Reason, cpu::Cpu},
    parse::Origin,
    step::{apply, step},
};

/// For a frame that is being counted in `row`.
#[inline(always)]
pub(super) fn offer(
    host: &impl Host,
    frame: &impl Carrier,
    cpu: &Cpu,
    origin: &Origin,
    row: u8,
    reason: Reason,
) {
    if is_wanted(host, cpu, origin, row, reason) {
        cpu.samples_left.set(cpu.samples_left.get().saturating_sub(1));
        copy(host, frame);
    }
}

#[inline(always)]
pub(super) fn is_wanted(
    host: &impl Host,
    cpu: &Cpu,
    origin: &Origin,
    row: u8,
    reason: Reason,
) -> bool {
    if cpu.samples_left.own() == 0 {
        return false;
    }
    core::hint::cold_path();
    fits_the_filter(host, origin, row.into(), reason)
}

#[apply(step)]
fn fits_the_filter(host: &impl Host, origin: &Origin, row: u32, reason: Reason) -> bool {
    let Some(control) = host.control() else { return false };
    let filter = &control.capture;
    let rows = filter.rows.get();
    let family = filter.family.get();
    let differs =
        |half: usize, bits: u64| bits & filter.mask[half].get() != filter.address[half].get();
    let is_of_the_source = family == origin.family as u64 + 1
        && !differs(0, origin.source.high)
        && !differs(1, origin.source.low);
    // A dry rule's packets are counted twice, so they are sampled only if it is asked for by name.
    let takes_any_row = rows == 0 && !reason.is_of_a_dry_rule();
    reason.is_drop() == (filter.wants_passed.get() == 0)
        && (takes_any_row || row as u8 == rows as u8 || row as u8 == (rows >> 8) as u8)
        && (family == 0 || is_of_the_source)
}

#[apply(step)]
fn copy(_host: &impl Host, frame: &impl Carrier) {
    frame.sample();
}
