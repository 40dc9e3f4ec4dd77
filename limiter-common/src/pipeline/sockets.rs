//! What the host's sockets say of a packet. They are the record of its connections, so nothing is
//! tracked here.

use crate::{
    host::{Carrier, Host},
    parse::{
        Packet,
        connection::Ends,
        ip::{TCP, UDP},
    },
    step::{apply, step},
};

// States of a socket, as the kernel numbers them. A connected UDP socket is established too.
const ESTABLISHED: u32 = 1;
const SYN_SENT: u32 = 2;
const SYN_RECEIVED: u32 = 3;
const CLOSED: u32 = 7;
const LISTENING: u32 = 10;
const NEW_SYN_RECEIVED: u32 = 12;

/// Whether the packet belongs to a connection that is past its handshake, whoever opened it.
#[apply(step)]
#[needs(asks_for_established())]
pub(super) fn is_established(_host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    let Some(ends) = Ends::of(packet) else { return false };
    match packet.flow.protocol.get().map(|protocol| protocol as u8) {
        Some(TCP) => !matches!(
            frame.tcp_socket(ends),
            None | Some(SYN_SENT | SYN_RECEIVED | NEW_SYN_RECEIVED | LISTENING | CLOSED)
        ),
        Some(UDP) => frame.udp_socket(ends) == Some(ESTABLISHED),
        _ => false,
    }
}

/// Whether a packet to an ephemeral port belongs to a connection that this host opened.
///
/// A socket does not say which end opened it. It is taken for this host's own if it is connected and
/// no server waits on its port.
#[apply(step)]
#[needs(spares_replies())]
pub(super) fn is_reply(_host: &impl Host, frame: &impl Carrier, packet: &Packet) -> bool {
    let Some(ends) = Ends::of(packet) else { return false };
    // No connection of this host's goes to port 0, so only a server would receive this.
    let to_server = Ends { remote_port: 0, ..ends };
    match packet.flow.protocol.get().map(|protocol| protocol as u8) {
        Some(TCP) => {
            packet.flow.is_syn() == Some(false)
                && !matches!(
                    frame.tcp_socket(ends),
                    None | Some(LISTENING | SYN_RECEIVED | NEW_SYN_RECEIVED)
                )
                && frame.tcp_socket(to_server).is_none()
        }
        Some(UDP) => {
            frame.udp_socket(ends) == Some(ESTABLISHED) && frame.udp_socket(to_server).is_none()
        }
        _ => false,
    }
}
