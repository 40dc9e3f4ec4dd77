//! What the packets of one flood tend to have in common, as one small number.

use network_types::ip::IpProto;

use crate::{
    layout::sharing::SIGNATURES,
    parse::{Packet, connection::SYN},
};

/// FIN, SYN, RST and ACK.
const TELLING_FLAGS: u32 = 0x17;

/// `row` keeps rules apart, and `secret` keeps a flood from aiming at the clients' signature.
#[inline(always)]
pub fn of(Packet { origin, flow, .. }: &Packet, row: u8, secret: u64) -> usize {
    let protocol = flow.protocol.get().unwrap_or(0);
    let flags = match protocol == IpProto::Tcp as u32 {
        true => flow.tcp_flags.get().unwrap_or(0) & TELLING_FLAGS,
        false => 0,
    };
    // A later fragment has no port, which marks it out too.
    let port = match flow.source_port.get() {
        Some(port @ ..1024) => port,
        // SSDP, WS-Discovery, CoAP and memcached reflect from above the well-known ports.
        Some(port @ (1900 | 3702 | 5683 | 11211)) => port,
        Some(_) => 1024,
        None => 1025,
    };
    let length = match origin.size {
        // Each system has its own options, and tools for flooding have none.
        _ if flags & SYN != 0 => (flow.length / 4).min(63),
        ..512 => origin.size / 64,
        _ => (6 + origin.size / 256).min(15),
    };
    let traits = u64::from(row) << 48
        | u64::from(port) << 32
        | u64::from(protocol << 24 | flags << 16 | length << 8 | u32::from(origin.ttl / 16) << 1)
        | u64::from(origin.is_ipv6());
    (traits.wrapping_mul(secret) >> (u64::BITS - SIGNATURES.ilog2())) as usize
}
