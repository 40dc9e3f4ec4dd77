//! The parse stage: reads as far into a frame as the policy has a use for.

use super::{Carrier, Host, Work, steps};
use crate::parse::{self, Kind};

#[inline(always)]
pub(super) fn packet(host: &impl Host, frame: &impl Carrier, work: &mut Work) {
    let settings = host.settings();
    let origin = parse::origin(frame, settings.has_ethernet);
    work.packet.origin = origin;
    if origin.kind == Kind::Ip && frame.segment_size() != 0 {
        frame.call::<steps::CountSegments>(host, work);
    }
    if origin.kind == Kind::Ip && (settings.has_flow_rules || settings.has_marks) {
        frame.call::<steps::ParseFlow>(host, work);
    }
}

#[inline(always)]
pub(super) fn flow(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::flow(frame, host.settings(), &mut work.packet).map(|()| true)
}

#[inline(always)]
pub(super) fn count_segments(_: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::count_segments(frame, &mut work.packet.origin).map(|()| true)
}
