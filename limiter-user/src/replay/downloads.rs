//! Tells the capturing host's own downloads from what its clients send.
//!
//! A SYN-ACK shows that this side opened a connection, once more follows it. Of older connections and of
//! QUIC only the ports tell. Either way a flow has to last, as a reflected flood looks like their start.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
};

use foldhash::HashSet;
use limiter_common::parse::ip::TCP;
use lru::LruCache;

use super::flow::{FIRST_CLIENT_PORT, Flow, Segment};

/// The packets of a flow that are judged like any other.
const OPENING: u32 = 10;

const QUIC_PORT: u16 = 443;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();

pub struct Downloads {
    /// Of each flow that may be one. A SYN-ACK counts for the whole opening.
    packets: LruCache<Flow, u32>,
    /// Those whose SYN-ACK has been followed by more.
    servers: LruCache<SocketAddr, ()>,
    /// The only one that has sent to each address. Nothing, once a second has.
    senders: LruCache<IpAddr, Option<IpAddr>>,
    /// Those to which a client has sent a SYN.
    listening_ports: HashSet<u16>,
}

impl Downloads {
    pub fn new() -> Self {
        Self {
            packets: LruCache::new(REMEMBERED),
            servers: LruCache::new(REMEMBERED),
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
        if self.is_from_the_host(flow) {
            return self.has_lasted(flow.reversed());
        }
        if is_syn && is_ack {
            self.packets.put(flow, OPENING);
            return self.servers.get(&flow.from).is_some();
        }
        if !self.packets.contains(&flow) && !self.has_a_downloads_ports(flow) {
            return self.has_lasted(flow.reversed());
        }
        let packets = self.packets.get_or_insert_mut(flow, || 0);
        *packets = packets.saturating_add(1);
        if *packets == OPENING + 1 {
            self.servers.put(flow.from, ());
        }
        self.has_lasted(flow)
    }

    fn has_lasted(&self, flow: Flow) -> bool {
        !self.is_from_the_host(flow)
            && self.packets.peek(&flow).is_some_and(|packets| *packets > OPENING)
    }

    /// In a capture of both directions, that is the address that several send to.
    fn is_from_the_host(&self, flow: Flow) -> bool {
        self.senders.peek(&flow.from.ip()) == Some(&None)
    }

    fn has_a_downloads_ports(&self, Flow { protocol, from, to }: Flow) -> bool {
        let is_from_a_service = match protocol {
            TCP => from.port() < FIRST_CLIENT_PORT && !self.listening_ports.contains(&to.port()),
            _ => from.port() == QUIC_PORT,
        };
        is_from_a_service && to.port() >= FIRST_CLIENT_PORT
    }
}
