//! The parse stage: reads as far into a frame as the policy has a use for, and finds out whose it is.

use super::{connections::identify, customers, fragments, survey};
use crate::{
    classify::ranges::{self, ALLOWED},
    host::{Carrier, Host},
    layout::datagrams::Datagram,
    parse::{self, Kind, Origin, Packet, Piece},
    step::{apply, step},
};

#[inline(always)]
pub(super) fn packet(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) {
    origin(host, frame, &mut packet.origin);
    packet.tunnel.forget();
    packet.is_sampled =
        !host.settings().only_tracks && host.cpu().is_some_and(|cpu| survey::is_due(host, cpu));
    packet.is_reply = false;
    packet.rule_of_datagram = Datagram::NO_RULE;
    if packet.origin.kind == Kind::Labelled {
        unwrap_labels(host, frame, &mut packet.origin);
    }
    if packet.origin.kind == Kind::Ip {
        ip(host, frame, packet);
    }
    // Last, as a later fragment in a tunnel has only now been given its source.
    if host.settings().has_customers() {
        customers::look_up(host, &packet.origin, &mut packet.customer);
    }
}

#[inline(always)]
fn ip(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) {
    let settings = host.settings();
    if packet.origin.has_no_address() && settings.has_ethernet && !frame.is_outgoing() {
        identify_dhcp_client(host, frame, &mut packet.origin);
    }
    if settings.reads_flows || packet.is_sampled {
        flow(host, frame, packet);
    }
    if settings.has_tunnels {
        look_into_tunnel(host, frame, packet);
    }
    packet.origin.translate();
    if frame.segment_size() != 0 {
        count_segments(host, frame, &mut packet.origin);
    }
    if settings.follows_fragments && packet.flow.piece == Piece::Later {
        fragments::recall(host, packet);
    }
    identify::icmp(host, frame, packet);
}

/// Only for the policy's peers, as anyone else could put any source inside.
#[inline(always)]
fn look_into_tunnel(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) {
    if packet.flow.protocol.get().is_some_and(parse::is_tunnel)
        && is_tunnel_peer(host, &packet.origin)
        && unwrap_tunnel(host, frame, packet).is_some()
    {
        flow(host, frame, packet);
    }
}

#[apply(step)]
#[needs(has_tunnels)]
fn is_tunnel_peer(host: &impl Host, origin: &Origin) -> bool {
    let peers = &host.settings().tunnel_peers;
    ranges::class_of(host, peers, origin.source, origin.is_ipv6()) == Some(ALLOWED)
}

#[apply(step)]
fn origin(host: &impl Host, frame: &impl Carrier, origin: &mut Origin) {
    *origin = parse::origin(frame, host.settings().has_ethernet);
}

#[apply(step)]
fn flow(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) -> Option<()> {
    parse::flow(frame, host.settings(), packet)
}

#[apply(step)]
fn count_segments(_host: &impl Host, frame: &impl Carrier, origin: &mut Origin) -> Option<()> {
    parse::count_segments(frame, origin)
}

#[apply(step)]
fn unwrap_labels(_host: &impl Host, frame: &impl Carrier, origin: &mut Origin) -> Option<()> {
    parse::unwrap_labels(frame, origin)
}

#[apply(step)]
#[needs(has_tunnels)]
fn unwrap_tunnel(_host: &impl Host, frame: &impl Carrier, packet: &mut Packet) -> Option<()> {
    parse::unwrap_tunnel(frame, packet)
}

#[apply(step)]
fn identify_dhcp_client(
    _host: &impl Host,
    frame: &impl Carrier,
    origin: &mut Origin,
) -> Option<()> {
    parse::identify_dhcp_client(frame, origin)
}
