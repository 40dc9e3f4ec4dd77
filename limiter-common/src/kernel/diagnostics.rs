//! A sample of drops for `limiter watch -v`, sent through aya-log.

use aya_log_ebpf::info;

use super::{clock, maps};
use crate::{opaque::opaque, parse::Origin};

/// Each CPU sends at most ten messages a second, however hard the flood.
const REPORT_PERIOD_NS: u64 = 100_000_000;

#[inline(always)]
pub fn report(origin: &Origin) {
    if maps::control().is_some_and(|control| control.verbose_until.own() != 0) {
        // SAFETY: the pointer comes from the reference.
        unsafe { limiter_log(origin) };
    }
}

/// Ends the messages once their reader has gone.
///
/// A program calls this before anything else. Linux checks functions in the order of their first
/// calls, and starts again several times over the one that logs.
#[inline(always)]
pub fn expire() {
    let until = maps::control().map_or(0, |control| control.verbose_until.own());
    if until != 0 {
        // SAFETY: the pointer may be null.
        unsafe { limiter_log(core::ptr::null()) };
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn limiter_log(origin: *const Origin) -> u64 {
    // SAFETY: the callers above.
    opaque(log(unsafe { origin.as_ref() }).is_some().into())
}

#[inline(always)]
fn log(origin: Option<&Origin>) -> Option<()> {
    let now = clock::now();
    let verbose_until = &maps::control()?.verbose_until;
    if now >= verbose_until.get() {
        verbose_until.set(0);
        return None;
    }
    let Origin { source, family, size, .. } = *origin?;
    let next_report = &maps::cpu()?.next_report;
    (now >= next_report.get()).then(|| next_report.set(now + REPORT_PERIOD_NS))?;
    // Its reader puts it in words, as each kind of message is checked at length.
    info!((), "{} {} {} {}", size, family as u32, source.high, source.low);
    Some(())
}
