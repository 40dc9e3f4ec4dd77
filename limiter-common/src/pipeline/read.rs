//! The parse stage: reads as far into a frame as the policy has a use for.

use super::{Carrier, Host, Work, steps};
use crate::parse::{self, Kind};

#[inline(always)]
pub(super) fn packet(host: &impl Host, frame: &impl Carrier, work: &mut Work) {
    let settings = host.settings();
    if !frame.call::<steps::ParseOrigin>(host, work) {
        return;
    }
    if frame.segment_size() != 0 {
        frame.call::<steps::CountSegments>(host, work);
    }
    if settings.follows_fragments || settings.has_marks {
        frame.call::<steps::ParseFlow>(host, work);
    }
}

#[inline(always)]
pub(super) fn origin(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    work.packet.origin = parse::origin(frame, host.settings().has_ethernet);
    Some(work.packet.origin.kind == Kind::Ip)
}

#[inline(always)]
pub(super) fn flow(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::flow(frame, host.settings(), &mut work.packet).map(|()| true)
}

#[inline(always)]
pub(super) fn count_segments(_: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::count_segments(frame, &mut work.packet.origin).map(|()| true)
}
