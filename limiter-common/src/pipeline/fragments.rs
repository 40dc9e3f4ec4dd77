//! Sends a datagram's later fragments where its first one went.

use super::{Host, Progress, Work, steps};
use crate::{
    layout::{
        counters::Reason,
        datagrams::{Datagram, DatagramEntry, ENTRIES},
        key::Family,
        plan::{Hook, UNREADABLE_RULE},
    },
    parse::{Field, Piece},
};

/// Far longer than fragments are apart, and shorter than a sender takes to reuse a datagram's id.
const LIFETIME: u64 = 2_000_000_000;

/// Before classification.
#[inline(always)]
pub(super) fn look_back(host: &impl Host, work: &mut Work) {
    if host.settings().follows_fragments {
        work.datagram_rule = Datagram::NO_RULE;
        if work.packet.flow.piece == Piece::Later {
            host.call::<steps::RecallDatagram>(work);
        }
    }
}

/// What the first fragment came to, if this is a later one.
#[inline(always)]
pub(super) fn rule_of_first(host: &impl Host, work: &Work) -> u8 {
    if host.settings().follows_fragments { work.datagram_rule } else { Datagram::NO_RULE }
}

/// After classification. tc only reads what XDP has noted of an incoming datagram.
#[inline(always)]
pub(super) fn note(host: &impl Host, work: &mut Work, rule: Result<u32, Reason>) {
    let settings = host.settings();
    if !settings.follows_fragments || settings.hook == Hook::TcIngress {
        return;
    }
    let is_first = work.packet.flow.piece == Piece::First;
    let is_outer_first = settings.has_tunnels && work.is_outer_fragment;
    if !is_first && !is_outer_first {
        return;
    }
    work.datagram_rule = match rule {
        Ok(rule @ UNREADABLE_RULE..) => rule as u8,
        Err(Reason::Reply) => Datagram::REPLY,
        _ => Datagram::NO_RULE,
    };
    if is_first {
        host.call::<steps::RecordDatagram>(work);
    }
    if is_outer_first {
        work.packet.flow.datagram = work.outer_datagram;
        host.call::<steps::RecordDatagram>(work);
    }
}

#[inline(always)]
pub(super) fn record(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (origin, flow, now) = (&work.packet.origin, &work.packet.flow, host.coarse_now());
    let entry = entry(host, flow.datagram)?;
    // The host keeps the earlier of two first fragments, so the second must not choose the rule.
    let is_disputed =
        entry.read(flow.datagram, now).is_some_and(|its| its.rule != work.datagram_rule);
    let number = |field: Field| field.get().unwrap_or(0);
    let datagram = Datagram {
        source: origin.source,
        destination: flow.destination,
        expires_at: now + LIFETIME,
        source_port: number(flow.source_port) as u16,
        port: number(flow.port) as u16,
        protocol: number(flow.protocol) as u8,
        ttl: origin.ttl,
        families: origin.family as u8 | (flow.family as u8) << 1,
        rule: if is_disputed { Datagram::NO_RULE } else { work.datagram_rule },
    };
    entry.write(flow.datagram, datagram);
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn recall(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (origin, flow) = (&mut work.packet.origin, &mut work.packet.flow);
    let first = entry(host, flow.datagram)?.read(flow.datagram, host.coarse_now())?;
    let family = |bit| if first.families & bit == 0 { Family::Ipv4 } else { Family::Ipv6 };
    (origin.source, origin.family, origin.ttl) = (first.source, family(1), first.ttl);
    if first.rule != Datagram::NO_RULE {
        (flow.destination, flow.family) = (first.destination, family(2));
        flow.protocol = Field::new(Some(first.protocol.into()));
        flow.source_port = Field::new(Some(first.source_port));
        flow.port = Field::new(Some(first.port));
    }
    work.datagram_rule = first.rule;
    Some(Progress::Continue)
}

#[inline(always)]
fn entry(host: &impl Host, hash: u64) -> Option<&DatagramEntry> {
    host.datagram((hash >> 32) as u32 % ENTRIES)
}
