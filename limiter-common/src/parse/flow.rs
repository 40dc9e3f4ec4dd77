//! What rules match on besides the source.

use super::{
    Field, Flow, Frame, Origin, Packet, Piece,
    ip::{ICMPV6, IpHeaders, TCP},
    marking::ECN,
};
use crate::layout::{
    classifier::ICMPV6_TYPES,
    key::{Family, stir},
    plan::Settings,
};

/// The segments of a merged packet that are looked at one by one. UDP has at most 128, and TCP has
/// 362 full ones in the largest packet that BIG TCP makes.
pub const MOST_SEGMENTS: u32 = 384;

const TCP_FLAGS_OFFSET: usize = 13;

/// Reads on into an IP packet, for the fields that the policy has a use for.
#[inline(always)]
pub fn flow(frame: &impl Frame, settings: &Settings, packet: &mut Packet) -> Option<()> {
    let Packet { origin, flow, tunnel, .. } = packet;
    let classifier = &settings.classifier;
    let tables = &classifier.fields;
    let headers = IpHeaders::of(frame, origin)?;
    read_network(&headers, origin, flow);
    if headers.piece != Piece::Whole {
        let source = origin.source;
        let destination = headers.destination;
        let id = u64::from(headers.id) << 1 | u64::from(origin.is_ipv6());
        let hash = stir(stir(stir(settings.datagram_seed, id), source.high), source.low);
        flow.datagram = stir(stir(hash, destination.high), destination.low);
    }
    if tunnel.is_sealed {
        flow.is_ecn_capable = false;
    }

    read_transport(frame, &headers, flow);
    flow.transport_offset = headers.transport().unwrap_or(0) as u32;
    if classifier.with_payload != 0 || (tables.length != 0 && frame.segment_size() != 0) {
        flow.payload_offset = headers.payload_offset(frame).unwrap_or(0) as u32;
    }
    if tables.length != 0 && frame.segment_size() != 0 && headers.piece == Piece::Whole {
        let first_segment = flow.payload_offset.wrapping_sub(origin.offset) + frame.segment_size();
        flow.length = flow.length.min(first_segment);
    }
    Some(())
}

#[inline(always)]
pub(super) fn read_network(headers: &IpHeaders, origin: &Origin, flow: &mut Flow) {
    flow.destination = headers.destination;
    flow.family = if origin.is_ipv6() { Family::Ipv6 } else { Family::Ipv4 };
    flow.protocol = headers.protocol;
    flow.piece = headers.piece;
    flow.length = headers.length;
    flow.ttl = headers.ttl;
    flow.dscp = headers.traffic_class >> 2;
    flow.is_ecn_capable = headers.traffic_class & ECN != 0;
}

#[inline(always)]
pub(super) fn read_transport(
    frame: &impl Frame,
    headers: &IpHeaders,
    flow: &mut Flow,
) -> Option<()> {
    flow.tcp_flags = Field::new(None);
    // Every protocol with ports starts with them, and ICMP starts with its type.
    let Some([a, b, c, d]) = headers.transport_field::<[u8; 4]>(frame, 0) else {
        [flow.source_port, flow.port, flow.icmp_type] = [flow.tcp_flags; 3];
        return None;
    };
    let first = u16::from_be_bytes([a, b]);
    let second = u16::from_be_bytes([c, d]);
    let (source_port, port) = if frame.is_outgoing() { (second, first) } else { (first, second) };
    flow.source_port = Field::new(Some(source_port));
    flow.port = Field::new(Some(port));
    let types = if headers.carries(ICMPV6) { ICMPV6_TYPES } else { 0 };
    flow.icmp_type = Field::new(Some(types + u16::from(a)));
    let [flags] =
        if headers.carries(TCP) { headers.transport_field(frame, TCP_FLAGS_OFFSET)? } else { [0] };
    flow.tcp_flags = Field::new(Some(flags.into()));
    Some(())
}

/// Counts a packet that the kernel has merged as what it is on the wire, where each segment has
/// headers of its own.
#[inline(always)]
pub fn count_segments(frame: &impl Frame, origin: &mut Origin) -> Option<()> {
    let payload = IpHeaders::of(frame, origin)?.payload_offset(frame)? as u32;
    let further = frame.length().checked_sub(payload + 1)?.checked_div(frame.segment_size())?;
    let link_headers = frame.length() - origin.size;
    origin.segments = further + 1;
    origin.size += further * (payload - link_headers);
    Some(())
}
