//! Captures for the tests of `replay`, built as tcpdump and dumpcap write them.

use std::{net::IpAddr, time::Duration};

use etherparse::{PacketBuilder, PacketBuilderStep, TcpOptionElement};
use pcap_file::{
    DataLink,
    pcap::{PcapHeader, PcapPacket, PcapWriter},
    pcapng::{
        PcapNgWriter,
        blocks::{
            enhanced_packet::EnhancedPacketBlock, interface_description::InterfaceDescriptionBlock,
        },
    },
};
use serde_json::Value;

use crate::{Outcome, limiter_reading};

pub const CLIENTS: [&str; 2] = ["10.0.0.7", "2001:db8:7::7"];

/// A limit that only counts.
pub const WIDE: &str = "--rate 1Gpps";

/// An IP packet, as one device saw it.
#[derive(Clone)]
pub struct Seen {
    pub microseconds: u64,
    pub device: u8,
    pub is_tagged: bool,
    pub is_outgoing: bool,
    pub packet: Vec<u8>,
}

pub fn at(microseconds: u64, packet: &[u8]) -> Seen {
    Seen { microseconds, device: 0, is_tagged: false, is_outgoing: false, packet: packet.into() }
}

impl Seen {
    pub fn on(self, device: u8) -> Self {
        Self { device, ..self }
    }

    fn record(&self, link: DataLink, snap_length: usize) -> (Duration, u32, Vec<u8>) {
        let ip: &[u8] = if self.packet[0] >> 4 == 6 { &[0x86, 0xdd] } else { &[8, 0] };
        let types = if self.is_tagged { [&[0x81, 0, 0, 5], ip].concat() } else { ip.into() };
        let sender = [2, 0, 0, 0, 0, 1, 0, 0];
        let way = if self.is_outgoing { 4 } else { 0 };
        let mut frame = match link {
            DataLink::LINUX_SLL => [&[0, way, 0, 1, 0, 6][..], &sender, &types].concat(),
            DataLink::LINUX_SLL2 => {
                let device = [0, 0, 0, 0, 0, self.device + 2, 0, 1, way, 6];
                [&types[..2], &device, &sender, &types[2..]].concat()
            }
            _ => [&[2, 0, 0, 0, 0, 2][..], &sender[..6], &types].concat(),
        };
        let length = frame.len() + self.packet.len();
        frame.extend(self.packet.iter().take(snap_length - frame.len()));
        let time = Duration::from_secs(1_700_000_000) + Duration::from_micros(self.microseconds);
        (time, length as u32, frame)
    }
}

pub fn pcap_of(datalink: DataLink, snap_length: usize, seen: &[Seen]) -> Vec<u8> {
    let header = PcapHeader { datalink, snaplen: 262_144, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for (time, length, data) in seen.iter().map(|seen| seen.record(datalink, snap_length)) {
        writer.write_packet(&PcapPacket::new(time, length, data).unwrap()).unwrap();
    }
    writer.into_inner()
}

pub fn pcap(seen: &[Seen]) -> Vec<u8> {
    pcap_of(DataLink::ETHERNET, 128, seen)
}

/// With an Ethernet interface for each device.
pub fn pcapng(seen: &[Seen]) -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    for _ in 0..=seen.iter().map(|seen| seen.device).max().unwrap() {
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0)).unwrap();
    }
    for seen in seen {
        let (timestamp, original_len, data) = seen.record(DataLink::ETHERNET, 128);
        let interface_id = seen.device.into();
        let data = data.into();
        let options = Vec::new();
        let packet = EnhancedPacketBlock { interface_id, timestamp, original_len, data, options };
        writer.write_pcapng_block(packet).unwrap();
    }
    writer.into_inner()
}

fn between(addresses: [&str; 2]) -> PacketBuilderStep<etherparse::IpHeaders> {
    match addresses.map(|address| address.parse().unwrap()) {
        [IpAddr::V4(from), IpAddr::V4(to)] => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        [IpAddr::V6(from), IpAddr::V6(to)] => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
        _ => panic!("{addresses:?} are of two families"),
    }
}

fn to_server(source: &str) -> [&str; 2] {
    [source, if source.contains(':') { "2001:db8::1" } else { "192.0.2.1" }]
}

pub fn udp_between(addresses: [&str; 2], [from, to]: [u16; 2], payload: usize) -> Vec<u8> {
    let mut packet = Vec::new();
    between(addresses).udp(from, to).write(&mut packet, &vec![0; payload]).unwrap();
    packet
}

pub fn tcp_between(addresses: [&str; 2], [from, to]: [u16; 2], payload: usize) -> Vec<u8> {
    let mut packet = Vec::new();
    between(addresses).tcp(from, to, 1, 1000).ack(1).write(&mut packet, &vec![0; payload]).unwrap();
    packet
}

pub fn udp(source: &str, port: u16, payload: usize) -> Vec<u8> {
    udp_between(to_server(source), [4000, port], payload)
}

pub fn syn(source: &str, mss: u16) -> Vec<u8> {
    let mut packet = Vec::new();
    let option = TcpOptionElement::MaximumSegmentSize(mss);
    let segment =
        between(to_server(source)).tcp(4000, 443, 0, 1000).syn().options(&[option]).unwrap();
    segment.write(&mut packet, &[]).unwrap();
    packet
}

/// With timestamps, so its TCP header has 32 bytes. Past 64 KB its IP length is 0, as in BIG TCP.
pub fn tcp(source: &str, payload: usize) -> Vec<u8> {
    let mut packet = Vec::new();
    let option = TcpOptionElement::Timestamp(1, 1);
    let segment =
        between(to_server(source)).tcp(4000, 443, 1, 1000).ack(1).options(&[option]).unwrap();
    segment.write(&mut packet, &[]).unwrap();
    packet.resize(packet.len() + payload, 0);
    let (field, uncounted) = if packet[0] >> 4 == 6 { (4, 40) } else { (2, 0) };
    let length = u16::try_from(packet.len() - uncounted).unwrap_or(0);
    packet[field..][..2].copy_from_slice(&length.to_be_bytes());
    packet
}

pub fn replay(capture: &[u8], flags: &str) -> Outcome {
    limiter_reading(&format!("replay - --json {flags}"), capture)
}

#[track_caller]
pub fn report(capture: &[u8], flags: &str) -> Value {
    replay(capture, flags).json_lines().remove(0)
}

pub fn packets(counts: &Value) -> [u64; 2] {
    ["passed", "dropped"].map(|verdict| counts[verdict]["packets"].as_u64().unwrap())
}
