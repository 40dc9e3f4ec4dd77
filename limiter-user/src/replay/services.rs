//! The ports of a capture that clients really use, apart from those that are only scanned.

use std::{cmp::Reverse, io::Read};

use anyhow::Result;
use foldhash::HashMap;
use limiter_common::parse::ip::TCP;

use super::{
    Capture,
    flow::{FIRST_CLIENT_PORT, Flow, Segment},
};

/// A policy of more rules would not be read.
const MOST_SERVICES: usize = 24;

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service {
    pub port: u16,
    pub is_tcp: bool,
}

#[derive(Default)]
struct Use {
    packets: u64,
    /// A scanner finishes no handshake.
    has_ack: bool,
}

impl Service {
    pub fn protocol(self) -> &'static str {
        if self.is_tcp { "tcp" } else { "udp" }
    }

    fn is_shown_by(self, seen: &Use, all_packets: u64) -> bool {
        let fewest_packets = if self.port < FIRST_UNPRIVILEGED_PORT { 3 } else { 10 };
        let is_too_much_for_a_scan = seen.packets >= 30 && 100 * seen.packets >= all_packets;
        seen.packets >= fewest_packets && (!self.is_tcp || seen.has_ack || is_too_much_for_a_scan)
    }
}

/// The busiest, in the order of their ports.
pub fn services(capture: Capture<impl Read>) -> Result<Vec<Service>> {
    let mut uses: HashMap<Service, Use> = HashMap::default();
    let mut listening = foldhash::HashSet::default();
    let summary = capture.read(|_, frame| {
        let Some(Segment { flow, is_syn, is_ack }) = Segment::of(frame.contents()) else {
            return Ok(());
        };
        let service = Service { port: flow.to.port(), is_tcp: flow.protocol == TCP };
        if is_syn && !is_ack {
            listening.insert(service);
        }
        if !(is_syn && is_ack) && (listening.contains(&service) || !is_an_answer(flow)) {
            let seen = uses.entry(service).or_default();
            seen.packets += 1;
            seen.has_ack |= is_ack;
        }
        Ok(())
    })?;
    let all_packets = summary.packets - summary.downloads.packets;
    let mut used: Vec<_> =
        uses.into_iter().filter(|(service, seen)| service.is_shown_by(seen, all_packets)).collect();
    used.sort_unstable_by_key(|(service, seen)| (Reverse(seen.packets), *service));
    let mut services: Vec<_> =
        used.into_iter().take(MOST_SERVICES).map(|(service, _)| service).collect();
    services.sort_unstable();
    Ok(services)
}

/// Servers of UDP listen on high ports too, as WireGuard does.
fn is_an_answer(Flow { protocol, from, to }: Flow) -> bool {
    let first_client_port =
        if protocol == TCP { FIRST_CLIENT_PORT } else { FIRST_UNPRIVILEGED_PORT };
    to.port() >= FIRST_CLIENT_PORT && from.port() < first_client_port
}
