//! What the host's sockets say of a packet. They are the record of its connections, so nothing is
//! tracked here.
//!
//! TCP and UDP have steps of their own. Their lookups give different kinds of pointer, and the
//! verifier refuses an instruction that the compiler has shared between the two.

use crate::{
    host::{Carrier, Host},
    parse::{
        Packet,
        connection::{Ends, SocketState as State},
        ip::{TCP, UDP},
    },
    step::{apply, step},
};

/// Whether there is no socket, or only a server's that no client has finished a handshake with.
#[inline(always)]
fn awaits_client(state: State) -> bool {
    matches!(
        state,
        State::ABSENT | State::LISTENING | State::SYN_RECEIVED | State::NEW_SYN_RECEIVED
    )
}

/// Whether the packet belongs to a connection that is past its handshake, whoever opened it.
#[inline(always)]
pub(super) fn is_established(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    match packet.flow.protocol.get().map(|protocol| protocol as u8) {
        Some(TCP) => is_established_tcp(host, frame, packet),
        Some(UDP) => is_established_udp(host, frame, packet),
        _ => false,
    }
}

#[apply(step)]
#[needs(asks_for_established())]
fn is_established_tcp(_host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    let Some(ends) = Ends::of(packet) else { return false };
    let state = frame.tcp_socket(ends);
    !awaits_client(state) && !matches!(state, State::SYN_SENT | State::CLOSED)
}

#[apply(step)]
#[needs(asks_for_established())]
fn is_established_udp(_host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    let Some(ends) = Ends::of(packet) else { return false };
    frame.udp_socket(ends) == State::ESTABLISHED
}

/// Whether a packet to an ephemeral port belongs to a connection that this host opened.
///
/// A socket does not say which end opened it. It is taken for this host's own if it is connected and
/// no server waits on its port.
#[inline(always)]
pub(super) fn is_reply(host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    match packet.flow.protocol.get().map(|protocol| protocol as u8) {
        Some(TCP) => is_tcp_reply(host, frame, packet),
        Some(UDP) => is_udp_reply(host, frame, packet),
        _ => false,
    }
}

#[apply(step)]
#[needs(spares_replies())]
fn is_tcp_reply(_host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    let Some(ends) = Ends::of(packet) else { return false };
    packet.flow.is_syn() == Some(false)
        && !awaits_client(frame.tcp_socket(ends))
        && frame.tcp_socket(to_server(ends)) == State::ABSENT
}

#[apply(step)]
#[needs(spares_replies())]
fn is_udp_reply(_host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    let Some(ends) = Ends::of(packet) else { return false };
    frame.udp_socket(ends) == State::ESTABLISHED
        && frame.udp_socket(to_server(ends)) == State::ABSENT
}

/// No connection of this host's goes to port 0, so only a server would receive this.
#[inline(always)]
fn to_server(ends: Ends) -> Ends {
    Ends { remote_port: 0, ..ends }
}
