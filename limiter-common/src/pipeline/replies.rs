//! Spares what answers a connection that this host opened.

use super::{Carrier, Host, Work, fragments, route, sockets, steps};
use crate::{classify::ranges::ALLOWED, layout::datagrams::Datagram, parse::connection};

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
    let is_reply = match fragments::rule_of_first(host, work) {
        Datagram::NO_RULE => {
            work.packet.flow.port.get().is_some_and(|port| settings.reply_ports.contains(port))
                && sockets::ask::<steps::IsReply>(host, frame, work)
        }
        rule => rule == Datagram::REPLY,
    };
    is_reply && route::source_class(host, work) != ALLOWED && !route::is_banned(host, work)
}
