//! Spares what answers a connection that this host opened.
//!
//! The kernel's own sockets are the record of those connections, so nothing is tracked here. A socket
//! does not say which end opened it. It is taken for this host's own if it is connected, its port
//! is an ephemeral one, and no server waits on that port.

use super::{Carrier, Host, Progress, Work, route, steps};
use crate::{
    classify::ranges::ALLOWED,
    parse::connection::{self, Ends, TCP, UDP},
};

// States of a socket, as the kernel numbers them. A connected UDP socket is established too.
const ESTABLISHED: u32 = 1;
const SYN_RECEIVED: u32 = 3;
const LISTENING: u32 = 10;
const NEW_SYN_RECEIVED: u32 = 12;

/// False for most frames that are no reply, which then keep the short way of a plain policy.
#[inline(always)]
pub(super) fn may_be_one(host: &impl Host, frame: &impl Carrier) -> bool {
    let ports = &host.settings().reply_ports;
    !ports.is_empty() && connection::may_be_for(frame, ports) == Some(true)
}

/// Whether the packet passes as a reply. One from an allowed or a banned source is classified as usual.
#[inline(always)]
pub(super) fn spares(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> bool {
    let settings = host.settings();
    if settings.reply_ports.is_empty() {
        return false;
    }
    if !settings.has_flow_rules && !settings.has_marks {
        frame.call::<steps::ParseFlow>(host, work);
    }
    work.packet.flow.port.get().is_some_and(|port| settings.reply_ports.contains(port))
        && frame.call::<steps::IsReply>(host, work)
        && route::source_class(host, work) != ALLOWED
        && !is_banned(host, work)
}

#[inline(always)]
fn is_banned(host: &impl Host, work: &mut Work) -> bool {
    let bans = &host.settings().bans;
    (bans.has_manual || bans.shape_count != 0)
        && host.call::<steps::CheckBans>(work) == Progress::Refused
}

/// Whether a packet to an ephemeral port belongs to a connection that this host opened.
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
