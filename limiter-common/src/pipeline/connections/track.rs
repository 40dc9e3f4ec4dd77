//! What a packet that passes tells of its connection.

use super::identify::{self, add, update};
use crate::{
    connections::{
        Room,
        clients::Client,
        entry::{Event, FORWARDED, Phase},
        handshakes,
    },
    host::{Carrier, Host},
    layout::key::Address,
    parse::{
        Field, Flow, Kind, Packet,
        connection::{self, ACK, FIN, Icmp, RST, SYN, TcpNumbers},
        ip::{TCP, UDP},
    },
    step::{apply, step},
};

const WELL_KNOWN_PORTS: u32 = 1024;
const FIRST_EPHEMERAL_PORT: u32 = 32_768;

/// For a packet that has been classified, in either direction.
#[inline(always)]
pub fn passed(host: &impl Host, frame: &impl Carrier, packet: &Packet) {
    let settings = host.settings();
    if !settings.tracks_opened || packet.origin.kind != Kind::Ip {
        return;
    }
    if frame.is_outgoing() {
        sent(host, frame, packet);
    } else if settings.hook.is_entrance() && !packet.is_reply {
        received(host, packet);
    }
}

#[apply(step)]
#[needs(tracks_opened)]
fn received(host: &impl Host, packet: &Packet) {
    note_client(host, packet.origin.source, client_port(&packet.flow));
}

/// One more than the port that a UDP datagram is for. Zero for any other packet.
#[inline(always)]
pub fn client_port(flow: &Flow) -> u32 {
    if flow.carries(UDP) { flow.port.position() } else { 0 }
}

/// For an incoming packet that passes and is no reply. `port` is from [`client_port`].
#[inline(always)]
pub fn note_client(host: &impl Host, source: Address, port: u32) {
    if host.settings().tracks_opened && port != 0 {
        Client::new(source, host.settings().secret[0]).note(host, port - 1, host.coarse_now());
    }
}

#[inline(always)]
fn sent(host: &impl Host, frame: &impl Carrier, packet: &Packet) {
    let flow = &packet.flow;
    if flow.is_unreadable() {
        return;
    }
    if flow.carries(TCP) {
        segment_sent(host, frame, packet);
    } else if flow.carries(UDP) {
        datagram_sent(host, frame, packet);
    } else {
        icmp_sent(host, frame, packet);
    }
}

#[apply(step)]
#[needs(tracks_opened)]
fn segment_sent(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> Option<()> {
    let flags = packet.flow.tcp_flags.get()?;
    let port = packet.flow.port.get()?;
    let tracks_accepted = host.settings().tracks_accepted;
    let may_be_opened = host.tracker()?.has_opened_from(port);
    (may_be_opened || tracks_accepted || flags & (SYN | ACK) == SYN).then_some(())?;
    let hash = identify::by_ports(host, packet);
    if flags & SYN != 0 {
        // Whatever had these ends before is over.
        if may_be_opened {
            update(host, Room::Opened, hash, Event::End);
        }
        if flags & ACK == 0 {
            open(host, frame, hash, port);
        } else if tracks_accepted {
            begin_handshake(host, frame, packet, hash);
        }
        return None;
    }
    let event = match flags & (RST | FIN) {
        0 => Event::SegmentSent,
        FIN => Event::FinSent,
        _ => Event::ResetSent,
    };
    let is_opened = may_be_opened && update(host, Room::Opened, hash, event);
    if tracks_accepted
        && !is_opened
        && !update(host, Room::Accepted, hash, event)
        && event == Event::SegmentSent
        && proves_a_connection(host, frame, packet, hash)
    {
        add(host, Room::Accepted, hash, Phase::Open);
    }
    None
}

#[apply(step)]
#[needs(tracks_accepted)]
fn begin_handshake(host: &impl Host, frame: &impl Carrier, packet: &Packet, hash: u64) {
    if let Some(numbers) = TcpNumbers::of(frame, packet) {
        handshakes::begin(host, hash, numbers.sequence, host.coarse_now());
    }
}

/// Whether an outgoing segment shows that its handshake was finished, though the table has missed
/// that. A forger can draw a RST, and from a socket in its handshake a bare ACK.
#[apply(step)]
#[needs(tracks_accepted)]
pub(super) fn proves_a_connection(
    host: &impl Host,
    frame: &impl Carrier,
    packet: &Packet,
    hash: u64,
) -> bool {
    let numbers = || TcpNumbers::of(frame, packet);
    packet.flow.tcp_flags.get().is_some_and(|flags| flags & (SYN | RST) == 0)
        && (identify::has_connected_socket(frame, packet)
            || !handshakes::may_be_under_way(host, hash, host.coarse_now())
            || numbers().is_some_and(|numbers| numbers.has_data))
}

#[apply(step)]
#[needs(tracks_opened)]
fn datagram_sent(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> Option<()> {
    let port = packet.flow.port.get()?;
    let hash = || identify::by_ports(host, packet);
    if host.tracker()?.has_opened_from(port) && update(host, Room::Opened, hash(), Event::Datagram)
    {
        return None;
    }
    let is_connected = identify::has_connected_socket(frame, packet);
    let is_opening = match guess(host, &packet.flow).filter(|_| !is_connected) {
        Some(Guess::Opening) => true,
        Some(Guess::Answer) => {
            note_client(host, packet.origin.source, port + 1);
            false
        }
        Some(Guess::Neither) => false,
        None => !is_answer(host, packet, is_connected),
    };
    if is_opening {
        open(host, frame, hash(), port);
    } else if is_connected
        && host.settings().tracks_accepted
        && !update(host, Room::Accepted, hash(), Event::Datagram)
    {
        add(host, Room::Accepted, hash(), Phase::Brief);
    }
    None
}

enum Guess {
    Opening,
    Answer,
    Neither,
}

/// Only the ports tell which end began a flow that is older than the tracking. Nothing, once they
/// need not.
#[inline(always)]
fn guess(host: &impl Host, flow: &Flow) -> Option<Guess> {
    let until = host.tracker()?.misses_clients_until.own();
    (until != 0 && host.coarse_now() < until).then_some(())?;
    let is_a_clients = |port: Field| port.position() > FIRST_EPHEMERAL_PORT;
    match (is_a_clients(flow.port), is_a_clients(flow.source_port)) {
        (false, true) => Some(Guess::Answer),
        _ if !identify::is_warming_up(host) => None,
        (true, false) => Some(Guess::Opening),
        _ => Some(Guess::Neither),
    }
}

/// An answer renews its client's note, as a server may go on sending long after a request.
#[apply(step)]
#[needs(tracks_opened)]
fn is_answer(host: &impl Host, packet: &Packet, is_connected: bool) -> bool {
    let now = host.coarse_now();
    let client = Client::new(packet.origin.source, host.settings().secret[0]);
    let port = packet.flow.port.get().unwrap_or(0);
    if !client.has_sent_to(host, port, now) {
        return false;
    }
    // A flood over all ports makes a client of anyone. It must not hide the host's own queries.
    let looks_like_a_query = is_connected
        && port >= FIRST_EPHEMERAL_PORT
        && packet.flow.source_port.get().is_some_and(|remote| remote < WELL_KNOWN_PORTS);
    if looks_like_a_query
        && (client.has_sent_to(host, port ^ 0x100, now)
            || client.has_sent_to(host, port ^ 0x200, now))
    {
        return false;
    }
    client.note(host, port, now);
    true
}

#[apply(step)]
#[needs(tracks_opened)]
fn icmp_sent(host: &impl Host, frame: &impl Carrier, packet: &Packet) {
    let icmp = packet.flow.icmp();
    let hash = packet.icmp_connection;
    if icmp == Icmp::Ping && !update(host, Room::Opened, hash, Event::Datagram) {
        add_opened(host, frame, hash);
    }
    // The socket has gone. Otherwise its peer could keep the connection alive by sending.
    if icmp == Icmp::Error && connection::is_port_unreachable(frame, packet) {
        update(host, Room::Opened, hash, Event::End);
        if host.settings().tracks_accepted {
            update(host, Room::Accepted, hash, Event::End);
        }
    }
}

#[inline(always)]
fn open(host: &impl Host, frame: &impl Carrier, hash: u64, port: u32) {
    if let Some(tracker) = host.tracker() {
        tracker.note_opening_from(port);
    }
    add_opened(host, frame, hash);
}

#[inline(always)]
fn add_opened(host: &impl Host, frame: &impl Carrier, hash: u64) {
    if hash != 0 {
        let hash = if frame.is_forwarded() { hash | FORWARDED } else { hash };
        add(host, Room::Opened, hash, Phase::Brief);
    }
}
