//! From a packet to its connection's hash, and the steps that look that up.

use crate::{
    connections::{
        Room,
        entry::{Event, Phase},
        table,
    },
    host::{Carrier, Host},
    parse::{
        Packet,
        connection::{Ends, Icmp},
    },
    step::{apply, scalars, step},
};

scalars!(Room, Event, Phase);

/// Of TCP or UDP. Zero for a packet that lacks its ports.
#[apply(step)]
#[needs(tracks_opened)]
pub(super) fn by_ports(host: &impl Host, packet: &Packet) -> u64 {
    Ends::of(packet).map_or(0, |ends| ends.hash(&host.settings().secret))
}

/// Part of the parse stage, as the quotation in an error takes much of the stack to read.
#[inline(always)]
pub fn icmp(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) {
    if host.settings().tracks_opened && packet.flow.icmp() != Icmp::Other {
        packet.icmp_connection = by_icmp(host, frame, packet);
    }
}

#[apply(step)]
#[needs(tracks_opened)]
fn by_icmp(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> u64 {
    let hash = |ends: Ends| ends.hash(&host.settings().secret);
    match packet.flow.icmp() {
        Icmp::Error => Ends::of_quotation(frame, packet).map_or(0, hash),
        _ => Ends::of_ping(frame, packet).map_or(0, hash),
    }
}

/// Gives whether the connection is in the room.
#[apply(step)]
#[needs(tracks_opened)]
pub(super) fn update(host: &impl Host, room: Room, hash: u64, event: Event) -> bool {
    hash != 0 && table::update(host, room, hash, event, host.coarse_now())
}

#[apply(step)]
#[needs(tracks_opened)]
pub(super) fn add(host: &impl Host, room: Room, hash: u64, phase: Phase) {
    table::add(host, room, hash, phase, host.coarse_now());
}

/// Whether the tracking has only just begun.
#[inline(always)]
pub(super) fn is_warming_up(host: &impl Host) -> bool {
    let until = host.tracker().map_or(0, |tracker| tracker.warms_up_until.own());
    until != 0 && host.coarse_now() < until
}

/// Whether it comes from a connected socket. A tunnel's packet names the socket of the one inside.
#[inline(always)]
pub(super) fn has_connected_socket(frame: &impl Carrier, packet: &Packet) -> bool {
    let port = frame.socket_port();
    port != 0 && packet.flow.port.get() == Some(port)
}
