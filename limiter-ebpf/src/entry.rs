//! What the XDP and tc entry points share.

use limiter_common::{
    parse::source::Frame,
    pipeline::{
        simple::Request,
        stages::{Verdict, triage_any},
    },
};

use crate::kernel::Kernel;

/// Stands in place of a verdict once the request has been filled in.
const UNSETTLED: u32 = 0;

/// The body of a global function, which can return only one integer.
///
/// # Safety
/// The pointer is valid or null. The verifier insists on the check.
#[inline(always)]
pub unsafe fn triage_into(frame: &impl Frame, request: *mut Request) -> u32 {
    // SAFETY: the caller's promise.
    let Some(request) = (unsafe { request.as_mut() }) else { return Verdict::Pass as u32 };
    triage_any(&Kernel, frame, request).map_or(UNSETTLED, |verdict| verdict as u32)
}

#[inline(always)]
pub fn verdict_from(triaged: u32) -> Option<Verdict> {
    match triaged {
        UNSETTLED => None,
        verdict if verdict == Verdict::Drop as u32 => Some(Verdict::Drop),
        _ => Some(Verdict::Pass),
    }
}

/// No link-layer header is this long, but the verifier has to be shown.
#[inline(always)]
pub fn bounded(offset: u32) -> usize {
    offset as usize & 0x3f
}
