//! What the table of connections says of a packet.

use super::{
    identify::{self, add, update},
    track,
};
use crate::{
    connections::{
        Room,
        entry::{Event, Phase},
        handshakes, table,
    },
    host::{Carrier, Host},
    parse::{
        Flow, Packet,
        connection::{ACK, Icmp, RST, SYN, TcpNumbers},
        ip::{TCP, UDP},
    },
    step::{apply, step},
};

/// Of TCP and UDP. It is false for nearly all of a flood, which then costs no lookup.
#[inline(always)]
pub fn may_be_reply(host: &impl Host, flow: &Flow) -> bool {
    if !host.settings().tracks_opened {
        return false;
    }
    let port = flow.port.position().wrapping_sub(1);
    host.tracker().is_some_and(|tracker| tracker.has_opened_from(port))
        && (flow.carries(UDP) || (flow.carries(TCP) && flow.is_syn() != Some(true)))
}

/// Whether it is an error or the reply to a ping, which only the general route looks into.
#[inline(always)]
pub fn may_be_icmp_reply(host: &impl Host, flow: &Flow) -> bool {
    host.settings().tracks_opened && matches!(flow.icmp(), Icmp::PingReply | Icmp::Error)
}

/// Whether it comes in on a connection that this side opened, or is an error about one. A later
/// fragment may know that already, from its first.
#[inline(always)]
pub fn is_reply(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    host.settings().tracks_opened && !frame.is_outgoing() && look_up_reply(host, packet)
}

#[apply(step)]
#[needs(tracks_opened)]
fn look_up_reply(host: &impl Host, packet: &Packet) -> bool {
    packet.is_reply
        || ((may_be_reply(host, &packet.flow) || may_be_icmp_reply(host, &packet.flow))
            && update(host, Room::Opened, hash_of(host, packet), arrival(&packet.flow)))
}

/// Whether it is a reply that passes ahead of the deny list and the rules.
#[inline(always)]
pub fn is_spared(host: &impl Host, packet: &Packet) -> bool {
    let settings = host.settings();
    settings.spares_replies
        && packet.is_reply
        && !(settings.shapes_forwarded && is_forwarded(host, packet))
}

#[apply(step)]
#[needs(shapes_forwarded)]
fn is_forwarded(host: &impl Host, packet: &Packet) -> bool {
    table::is_forwarded(host, hash_of(host, packet))
}

/// Whether it belongs to a connection that this side has opened, or whose handshake a client has
/// finished.
#[inline(always)]
pub fn is_established(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    packet.is_reply || look_up_established(host, frame, packet)
}

#[apply(step)]
#[needs(asks_for_established())]
fn look_up_established(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    let flow = &packet.flow;
    let flags = flow.tcp_flags.get().unwrap_or(SYN);
    if flags & SYN != 0 || !(flow.carries(TCP) || flow.carries(UDP) || flow.icmp() == Icmp::Error) {
        return false;
    }
    if identify::has_connected_socket(frame, packet) {
        return true;
    }
    let hash = hash_of(host, packet);
    if frame.is_outgoing() {
        return update(host, Room::Opened, hash, Event::Nothing)
            || update(host, Room::Accepted, hash, Event::Nothing)
            || (flow.carries(TCP) && track::proves_a_connection(host, frame, packet, hash));
    }
    update(host, Room::Accepted, hash, arrival(flow))
        || (flow.carries(TCP) && flags & (ACK | RST) == ACK && accept(host, frame, packet, hash))
}

/// For an ACK of no known connection. While the tracking warms up, one gets through so that its
/// answer can prove the connection.
#[inline(always)]
fn accept(host: &impl Host, frame: &impl Carrier, packet: &Packet, hash: u64) -> bool {
    let finishes = finishes_handshake(host, frame, packet, hash);
    if finishes {
        add(host, Room::Accepted, hash, Phase::Unconfirmed);
    }
    finishes || identify::is_warming_up(host)
}

#[apply(step)]
#[needs(tracks_accepted)]
fn finishes_handshake(host: &impl Host, frame: &impl Carrier, packet: &Packet, hash: u64) -> bool {
    TcpNumbers::of(frame, packet).is_some_and(|numbers| {
        handshakes::is_finished_by(host, hash, numbers.acknowledged, host.coarse_now())
    })
}

#[inline(always)]
fn hash_of(host: &impl Host, packet: &Packet) -> u64 {
    match packet.flow.carries(TCP) || packet.flow.carries(UDP) {
        true => identify::by_ports(host, packet),
        false => packet.icmp_connection,
    }
}

#[inline(always)]
fn arrival(flow: &Flow) -> Event {
    match flow.tcp_flags.get() {
        Some(flags) if flags & RST != 0 => Event::ResetReceived,
        _ if flow.carries(UDP) => Event::Datagram,
        _ => Event::Nothing,
    }
}
