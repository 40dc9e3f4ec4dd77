//! The parse stage: reads as far into a frame as the policy has a use for.

use super::{Carrier, Host, Progress, Work, steps};
use crate::{
    classify::ranges::{self, ALLOWED},
    parse::{self, Kind, Piece},
};

#[inline(always)]
pub(super) fn packet(host: &impl Host, frame: &impl Carrier, work: &mut Work) {
    let settings = host.settings();
    frame.call::<steps::ParseOrigin>(host, work);
    if work.packet.origin.kind == Kind::Labelled {
        frame.call::<steps::UnwrapLabels>(host, work);
    }
    if work.packet.origin.kind != Kind::Ip {
        return;
    }
    if work.packet.origin.has_no_address() && settings.has_ethernet && !frame.is_outgoing() {
        frame.call::<steps::IdentifyDhcpClient>(host, work);
    }
    if settings.has_tunnels {
        (work.packet.is_sealed, work.is_outer_fragment) = (false, false);
    }
    if settings.follows_fragments || settings.has_marks {
        frame.call::<steps::ParseFlow>(host, work);
    }
    if settings.has_tunnels {
        look_into_tunnel(host, frame, work);
    }
    work.packet.origin.translate();
    if frame.segment_size() != 0 {
        frame.call::<steps::CountSegments>(host, work);
    }
}

/// Only for the policy's peers, as anyone else could put any source inside.
#[inline(always)]
fn look_into_tunnel(host: &impl Host, frame: &impl Carrier, work: &mut Work) {
    if work.packet.flow.protocol.get().is_some_and(parse::is_tunnel)
        && host.call::<steps::CheckTunnelPeer>(work) == Progress::Continue
        && frame.call::<steps::UnwrapTunnel>(host, work)
    {
        let outer = &work.packet.flow;
        (work.is_outer_fragment, work.outer_datagram) =
            (outer.piece == Piece::First, outer.datagram);
        frame.call::<steps::ParseFlow>(host, work);
    }
}

#[inline(always)]
pub(super) fn check_tunnel_peer(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (peers, origin) = (&host.settings().tunnel_peers, &work.packet.origin);
    let class = ranges::class_of(host, peers, origin.source, origin.is_ipv6())?;
    Some(if class == ALLOWED { Progress::Continue } else { Progress::Refused })
}

#[inline(always)]
pub(super) fn origin(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    work.packet.origin = parse::origin(frame, host.settings().has_ethernet);
    Some(true)
}

#[inline(always)]
pub(super) fn flow(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::flow(frame, host.settings(), &mut work.packet).map(|()| true)
}

#[inline(always)]
pub(super) fn count_segments(_: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::count_segments(frame, &mut work.packet.origin).map(|()| true)
}

#[inline(always)]
pub(super) fn unwrap_labels(_: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::unwrap_labels(frame, &mut work.packet.origin).map(|()| true)
}

#[inline(always)]
pub(super) fn unwrap_tunnel(_: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    parse::unwrap_tunnel(frame, &mut work.packet).map(|()| true)
}

#[inline(always)]
pub(super) fn identify_dhcp_client(
    _: &impl Host,
    frame: &impl Carrier,
    work: &mut Work,
) -> Option<bool> {
    parse::identify_dhcp_client(frame, &mut work.packet.origin).map(|()| true)
}
