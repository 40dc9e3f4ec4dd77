//! Offers frames to a capture.
//!
//! Its reader keeps granting small allowances, so sampling stops by itself when the reader dies.

use super::{Carrier, Host, Progress, Work, steps};
use crate::layout::{counters::Reason, cpu::Cpu};

/// For a frame that is being counted in `row`. Gives whether a capture took it.
#[inline(always)]
pub(super) fn offer(
    host: &impl Host,
    cpu: &Cpu,
    frame: &impl Carrier,
    work: &mut Work,
    (row, reason): (u8, Reason),
) -> bool {
    if cpu.samples_left.get() == 0 {
        return false;
    }
    core::hint::cold_path();
    (work.row, work.reason) = (row, reason);
    let is_wanted = host.call::<steps::FilterSample>(work) == Progress::Continue;
    if is_wanted {
        frame.sample();
    }
    is_wanted
}

#[inline(always)]
pub(super) fn filter(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (filter, origin, cpu) = (&host.control()?.capture, &work.packet.origin, host.cpu()?);
    let (rows, family) = (filter.rows.get(), filter.family.get());
    let differs =
        |half: usize, bits: u64| bits & filter.mask[half].get() != filter.address[half].get();
    let is_of_the_source = family == origin.family as u64 + 1
        && !differs(0, origin.source.high)
        && !differs(1, origin.source.low);
    let is_wanted = work.reason.is_drop() == (filter.wants_passed.get() == 0)
        && (rows == 0 || work.row == rows as u8 || work.row == (rows >> 8) as u8)
        && (family == 0 || is_of_the_source);
    is_wanted.then_some(())?;
    cpu.samples_left.set(cpu.samples_left.get().checked_sub(1)?);
    Some(Progress::Continue)
}
