//! Builds frames, with a library that shares no code with limiter's parser.

use std::net::{IpAddr, Ipv4Addr};

use etherparse::{IpHeaders, Ipv4Header, PacketBuilder, PacketBuilderStep};

pub type Frame = Vec<u8>;

pub const SENDER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const SERVER_V4: [u8; 4] = [192, 0, 2, 1];
pub const SERVER_V6: [u8; 16] = [0x20, 1, 0x0d, 0xb8, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];

pub const ETHERNET_LENGTH: usize = 14;

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// The `n`th address from 10.0.0.0.
pub fn v4(n: u32) -> IpAddr {
    Ipv4Addr::from(0x0a00_0000 + n).into()
}

/// The headers up to IP of a broadcast frame, which every device accepts.
pub fn from(source: IpAddr) -> PacketBuilderStep<IpHeaders> {
    let link = PacketBuilder::ethernet2(SENDER_MAC, [0xff; 6]);
    match source {
        IpAddr::V4(source) => link.ipv4(source.octets(), SERVER_V4, 64),
        IpAddr::V6(source) => link.ipv6(source.octets(), SERVER_V6, 64),
    }
}

/// A datagram to port 9 with 18 bytes of payload: 46 bytes in IPv4.
pub fn udp(source: IpAddr) -> Frame {
    udp_between(source, 40_000, 9, 18)
}

/// An IPv4 datagram of `size` bytes from the IP header on.
pub fn udp_of_size(source: IpAddr, size: usize) -> Frame {
    udp_between(source, 40_000, 9, size - 28)
}

pub fn udp_between(source: IpAddr, source_port: u16, port: u16, payload: usize) -> Frame {
    udp_carrying(source, source_port, port, &vec![0; payload])
}

pub fn udp_carrying(source: IpAddr, source_port: u16, port: u16, payload: &[u8]) -> Frame {
    let mut frame = Frame::new();
    from(source).udp(source_port, port).write(&mut frame, payload).unwrap();
    frame
}

pub fn ethernet(sender: [u8; 6], ether_type: u16, payload: &[u8]) -> Frame {
    [&[0xff; 6], &sender[..], &ether_type.to_be_bytes(), payload].concat()
}

pub fn arp(sender: [u8; 6]) -> Frame {
    let request = [&[0, 1, 8, 0, 6, 4, 0, 1], &sender[..], &[192, 0, 2, 7], &[0; 6], &SERVER_V4];
    ethernet(sender, 0x0806, &request.concat())
}

pub fn neighbour_solicitation(source: IpAddr, hop_limit: u8) -> Frame {
    let mut frame = Frame::new();
    from(source).icmpv6_raw(135, 0, [0; 4]).write(&mut frame, &SERVER_V6).unwrap();
    frame[ETHERNET_LENGTH + 7] = hop_limit;
    frame
}

/// Inserts one VLAN tag for each of `tag_types`, outermost first.
pub fn tagged(frame: &[u8], tag_types: &[u16]) -> Frame {
    let tags = tag_types.iter().flat_map(|tag_type| [tag_type.to_be_bytes(), [0, 100]]).flatten();
    frame[..12].iter().copied().chain(tags).chain(frame[12..].iter().copied()).collect()
}

/// Moves the frame's payload into a PPPoE session, after the PPP `protocol` field.
pub fn in_pppoe(frame: &[u8], protocol: &[u8]) -> Frame {
    let payload = &frame[ETHERNET_LENGTH..];
    let length = ((protocol.len() + payload.len()) as u16).to_be_bytes();
    ethernet(SENDER_MAC, 0x8864, &[&[0x11, 0, 0, 1], &length[..], protocol, payload].concat())
}

/// Inserts an eight-byte extension header straight after the IPv6 header.
pub fn with_extension(frame: &[u8], kind: u8, body: [u8; 7]) -> Frame {
    let next_header = ETHERNET_LENGTH + 6;
    let end = ETHERNET_LENGTH + 40;
    let extended = [&frame[..end], &[frame[next_header]], &body, &frame[end..]].concat();
    let [high, low] = ((extended.len() - end) as u16).to_be_bytes();
    changed(extended, ETHERNET_LENGTH + 4, &[high, low, kind])
}

pub fn tcp(source: IpAddr, port: u16, syn: bool, ack: bool) -> Frame {
    let mut segment = from(source).tcp(40_000, port, 1, 1000);
    if syn {
        segment = segment.syn();
    }
    if ack {
        segment = segment.ack(1);
    }
    let mut frame = Frame::new();
    segment.write(&mut frame, &[]).unwrap();
    frame
}

/// Inserts two words of no-operation options after the IPv4 header.
pub fn with_options(frame: &[u8]) -> Frame {
    let end = ETHERNET_LENGTH + 20;
    let length = ((frame.len() + 8 - ETHERNET_LENGTH) as u16).to_be_bytes();
    let start = [0x47, frame[ETHERNET_LENGTH + 1], length[0], length[1]];
    changed([&frame[..end], &[1; 8], &frame[end..]].concat(), ETHERNET_LENGTH, &start)
}

/// The untagged frame with another DSCP and ECN, and a right checksum.
pub fn with_traffic_class(frame: &[u8], class: u8) -> Frame {
    let packet = &frame[ETHERNET_LENGTH..];
    let Ok((mut header, _)) = Ipv4Header::from_slice(packet) else {
        return changed(frame.to_vec(), ETHERNET_LENGTH, &[0x60 | class >> 4, class << 4]);
    };
    header.dscp = (class >> 2).try_into().unwrap();
    header.ecn = (class & 3).try_into().unwrap();
    header.header_checksum = header.calc_header_checksum();
    changed(frame.to_vec(), ETHERNET_LENGTH, &header.to_bytes())
}

/// The untagged IPv4 frame, with another hop count.
pub fn with_ttl(frame: &[u8], ttl: u8) -> Frame {
    changed(frame.to_vec(), ETHERNET_LENGTH + 8, &[ttl])
}

pub fn changed(mut frame: Frame, offset: usize, bytes: &[u8]) -> Frame {
    frame[offset..offset + bytes.len()].copy_from_slice(bytes);
    frame
}

/// The same untagged frame going the other way: its addresses and its ports change places.
pub fn mirror(frame: &[u8]) -> Frame {
    let mut frame = frame.to_vec();
    let mut start = ETHERNET_LENGTH;
    while frame[12..14] == [0x88, 0x47] && (start == ETHERNET_LENGTH || frame[start - 2] & 1 == 0) {
        start += 4;
    }
    mirror_packet(&mut frame[start..]);
    frame
}

fn mirror_packet(packet: &mut [u8]) -> Option<()> {
    let (addresses, mut protocol, mut offset) = match packet[0] >> 4 {
        4 => (12..20, packet[9], usize::from(packet[0] & 15) * 4),
        _ => (8..40, packet[6], 40),
    };
    let mut is_later = addresses.len() == 8 && (packet[6] & 0x1f, packet[7]) != (0, 0);
    packet[addresses.clone()].rotate_left(addresses.len() / 2);
    while addresses.len() == 32 && [0, 44, 60].contains(&protocol) && !is_later {
        is_later = protocol == 44 && (packet[offset + 2], packet[offset + 3] >> 3) != (0, 0);
        protocol = packet[offset];
        offset += 8;
    }
    let inside = packet.get_mut(offset..).filter(|_| !is_later)?;
    match protocol {
        6 | 17 => inside.get_mut(..4)?.rotate_left(2),
        4 | 41 => mirror_packet(inside)?,
        47 => {
            let length = 4 + 4 * (inside[0] & 0xb0).count_ones() as usize;
            mirror_packet(inside.get_mut(length..).filter(|inner| inner.len() >= 20)?)?;
        }
        _ => {}
    }
    Some(())
}

/// An untagged frame's datagram in fragments of `size` bytes, a multiple of eight.
pub fn fragments(frame: &[u8], id: u16, size: usize) -> Vec<Frame> {
    let is_ipv6 = frame[ETHERNET_LENGTH] >> 4 == 6;
    let (headers, body) = frame.split_at(ETHERNET_LENGTH + if is_ipv6 { 40 } else { 20 });
    let pieces = body.chunks(size).enumerate().map(|(index, piece)| {
        let offset = (index * size / 8) as u16;
        let has_more = (index + 1) * size < body.len();
        let packet = [headers, piece].concat();
        let [id_high, id_low] = id.to_be_bytes();
        if is_ipv6 {
            let [high, low] = (offset << 3 | u16::from(has_more)).to_be_bytes();
            let extended = with_extension(&packet, 44, [0, high, low, 0, 0, id_high, id_low]);
            return changed(extended, ETHERNET_LENGTH + 4, &(piece.len() as u16 + 8).to_be_bytes());
        }
        let (mut header, _) = Ipv4Header::from_slice(&packet[ETHERNET_LENGTH..]).unwrap();
        header.identification = id;
        header.total_len = 20 + piece.len() as u16;
        header.dont_fragment = false;
        header.more_fragments = has_more;
        header.fragment_offset = offset.try_into().unwrap();
        header.header_checksum = header.calc_header_checksum();
        changed(packet, ETHERNET_LENGTH, &header.to_bytes())
    });
    pieces.collect()
}

/// Puts an untagged frame's packet under so many MPLS labels.
pub fn labelled(frame: &[u8], labels: usize) -> Frame {
    let stack = (1..=labels).flat_map(|label| [0, 1, u8::from(label == labels), 64]);
    let packet = stack.chain(frame[ETHERNET_LENGTH..].iter().copied());
    ethernet(SENDER_MAC, 0x8847, &packet.collect::<Vec<_>>())
}

/// Puts an untagged frame's packet in IP from `peer`, or in GRE with these flags.
pub fn in_tunnel(peer: IpAddr, gre_flags: Option<u8>, frame: &[u8]) -> Frame {
    let (ether_type, packet) = frame[12..].split_at(2);
    let (protocol, header) = match gre_flags {
        None => (if packet[0] >> 4 == 4 { 4 } else { 41 }, Vec::new()),
        Some(flags) => {
            let options = vec![0; 4 * (flags & 0xb0).count_ones() as usize];
            (47, [&[flags, 0], ether_type, &options].concat())
        }
    };
    let mut outer = Frame::new();
    from(peer).write(&mut outer, protocol.into(), &[&header, packet].concat()).unwrap();
    outer
}
