//! Tells the capturing host's own downloads from what its clients send.
//!
//! A capture of incoming traffic does not show who opened a connection, so this goes by the ports. Only
//! a flow that lasts counts, as a reflected flood has such ports too.

use std::{net::IpAddr, num::NonZeroUsize};

use foldhash::HashSet;
use limiter_common::parse::ip::TCP;
use lru::LruCache;

use super::flow::{FIRST_CLIENT_PORT, Flow, Segment};

/// The packets of a flow that are judged like any other.
const OPENING: u32 = 10;

const QUIC_PORT: u16 = 443;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();

pub struct Downloads {
    packets: LruCache<Flow, u32>,
    /// The only one that has sent to each address. Nothing, once a second has.
    senders: LruCache<IpAddr, Option<IpAddr>>,
    /// Those to which a client has sent a SYN.
    listening_ports: HashSet<u16>,
}

impl Downloads {
    pub fn new() -> Self {
        Self {
            packets: LruCache::new(REMEMBERED),
            senders: LruCache::new(REMEMBERED),
            listening_ports: HashSet::default(),
        }
    }

    /// Also true of the host's acknowledgements, if the capture has them.
    pub fn includes(&mut self, Segment { flow, is_syn, is_ack }: Segment) -> bool {
        if is_syn && !is_ack {
            self.listening_ports.insert(flow.to.port());
        }
        let only_sender = self.senders.get_or_insert_mut(flow.to.ip(), || Some(flow.from.ip()));
        only_sender.take_if(|only| *only != flow.from.ip());
        if self.may_be_one(flow) {
            let packets = self.packets.get_or_insert_mut(flow, || 0);
            *packets = packets.saturating_add(1);
            return *packets > OPENING;
        }
        let reversed = flow.reversed();
        self.may_be_one(reversed)
            && self.packets.peek(&reversed).is_some_and(|packets| *packets > OPENING)
    }

    fn may_be_one(&self, Flow { protocol, from, to }: Flow) -> bool {
        let is_from_a_service = match protocol {
            TCP => from.port() < FIRST_CLIENT_PORT && !self.listening_ports.contains(&to.port()),
            _ => from.port() == QUIC_PORT,
        };
        // In a capture of both directions, what several send to is the host, answering its clients.
        is_from_a_service
            && to.port() >= FIRST_CLIENT_PORT
            && self.senders.peek(&from.ip()) != Some(&None)
    }
}
