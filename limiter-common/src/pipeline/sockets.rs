//! What the host's sockets say of a packet. They are the record of its connections, so nothing is
//! tracked here.

use super::{Carrier, Host, Work, steps::FrameStep};
use crate::parse::{
    connection::Ends,
    ip::{TCP, UDP},
};

// States of a socket, as the kernel numbers them. A connected UDP socket is established too.
const ESTABLISHED: u32 = 1;
const SYN_SENT: u32 = 2;
const SYN_RECEIVED: u32 = 3;
const CLOSED: u32 = 7;
const LISTENING: u32 = 10;
const NEW_SYN_RECEIVED: u32 = 12;

/// Runs one of the steps below. A socket knows a peer behind NAT64 by its IPv6 address.
#[inline(always)]
pub(super) fn ask<S: FrameStep>(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> bool {
    work.packet.origin.untranslate();
    let answer = frame.call::<S>(host, work);
    work.packet.origin.translate();
    answer
}

/// Whether the packet belongs to a connection that is past its handshake, whoever opened it.
#[inline(always)]
pub(super) fn is_established(_: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    let ends = Ends::of(&work.packet)?;
    Some(match work.packet.flow.protocol.get()? as u8 {
        TCP => !matches!(
            frame.tcp_socket(ends)?,
            SYN_SENT | SYN_RECEIVED | NEW_SYN_RECEIVED | LISTENING | CLOSED
        ),
        UDP => frame.udp_socket(ends)? == ESTABLISHED,
        _ => false,
    })
}

/// Whether a packet to an ephemeral port belongs to a connection that this host opened.
///
/// A socket does not say which end opened it. It is taken for this host's own if it is connected and
/// no server waits on its port.
#[inline(always)]
pub(super) fn is_reply(_: &impl Host, frame: &impl Carrier, work: &mut Work) -> Option<bool> {
    let packet = &work.packet;
    let ends = Ends::of(packet)?;
    // No connection of this host's goes to port 0, so only a server would receive this.
    let from_stranger = Ends { remote_port: 0, ..ends };
    Some(match packet.flow.protocol.get()? as u8 {
        TCP => {
            !packet.flow.is_syn()?
                && !matches!(frame.tcp_socket(ends)?, LISTENING | SYN_RECEIVED | NEW_SYN_RECEIVED)
                && frame.tcp_socket(from_stranger).is_none()
        }
        UDP => frame.udp_socket(ends)? == ESTABLISHED && frame.udp_socket(from_stranger).is_none(),
        _ => false,
    })
}
