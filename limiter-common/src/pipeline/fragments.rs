//! Sends a datagram's later fragments where its first one went.
//!
//! A first fragment leaves its ports, its source and its rule in one of 32,768 entries. The entry's
//! hash includes the generation that loaded the programs, as it names the rule by its position. If
//! two first fragments of one datagram choose different rules, neither is followed.

use crate::{
    host::Host,
    layout::{
        datagrams::{Datagram, DatagramEntry, ENTRIES},
        key::Family,
        plan::Hook,
    },
    parse::{Field, Packet, Piece},
    step::{apply, step},
};

/// Far longer than fragments are apart, and shorter than a sender takes to reuse a datagram's id.
const LIFETIME: u64 = 2_000_000_000;

/// After classification. `rule` is as a [`Datagram`] holds it.
#[inline(always)]
pub(super) fn note(host: &impl Host, packet: &Packet, rule: u8) {
    let settings = host.settings();
    // tc only reads what XDP has noted of an incoming datagram.
    if !settings.follows_fragments || settings.hook == Hook::TcIngress {
        return;
    }
    if packet.flow.piece == Piece::First {
        record(host, packet, packet.flow.datagram, rule.into());
    }
    if packet.tunnel.is_first_fragment {
        record(host, packet, packet.tunnel.datagram, rule.into());
    }
}

#[apply(step)]
#[needs(follows_fragments)]
fn record(host: &impl Host, packet: &Packet, hash: u64, rule: u32) -> Option<()> {
    let Packet { origin, flow, .. } = packet;
    let now = host.coarse_now();
    let entry = entry(host, hash)?;
    // The host keeps the earlier of two first fragments, so the second must not choose the rule.
    let is_disputed = entry.read(hash, now).is_some_and(|earlier| earlier.rule != rule as u8);
    let number = |field: Field| field.get().unwrap_or(0);
    let datagram = Datagram {
        source: origin.source,
        destination: flow.destination,
        expires_at: now + LIFETIME,
        source_port: number(flow.source_port) as u16,
        port: number(flow.port) as u16,
        protocol: number(flow.protocol) as u8,
        ttl: origin.ttl,
        flags: origin.family as u8
            | (flow.family as u8) << 1
            | u8::from(packet.is_reply && !is_disputed) << 2,
        rule: if is_disputed { Datagram::NO_RULE } else { rule as u8 },
    };
    entry.write(hash, datagram);
    Some(())
}

/// Gives a later fragment what only its first one carried.
#[apply(step)]
#[needs(follows_fragments)]
pub(super) fn recall(host: &impl Host, packet: &mut Packet) -> Option<()> {
    let Packet { origin, flow, .. } = packet;
    let first = entry(host, flow.datagram)?.read(flow.datagram, host.coarse_now())?;
    let family = |bit| if first.flags & bit == 0 { Family::Ipv4 } else { Family::Ipv6 };
    origin.source = first.source;
    origin.family = family(1);
    origin.ttl = first.ttl;
    if first.rule != Datagram::NO_RULE {
        flow.destination = first.destination;
        flow.family = family(2);
        flow.protocol = Field::new(Some(first.protocol.into()));
        flow.source_port = Field::new(Some(first.source_port));
        flow.port = Field::new(Some(first.port));
    }
    packet.is_reply = first.flags & 4 != 0;
    packet.rule_of_datagram = first.rule;
    Some(())
}

#[inline(always)]
fn entry(host: &impl Host, hash: u64) -> Option<&DatagramEntry> {
    host.datagram((hash >> 32) as u32 % ENTRIES)
}
