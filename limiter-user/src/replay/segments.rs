//! Finds the headers of a TCP or UDP frame, and cuts it into packets that each repeat them.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::quality::FixedState;

use super::frame::Contents;

const HOP_BY_HOP: u8 = 0;
const IPV4_IN_IP: u8 = 4;
const TCP: u8 = 6;
const UDP: u8 = 17;
const IPV6_IN_IP: u8 = 41;
const ROUTING: u8 = 43;
const GRE: u8 = 47;
const DESTINATION_OPTIONS: u8 = 60;

/// Extension and tunnel headers to step over.
const MOST_HEADERS: usize = 8;

/// Linux merges no more, even with BIG TCP.
const LONGEST_MERGED: usize = 8 * 65_535;

/// With timestamps. It is assumed where the snap length hides the real one.
const USUAL_TCP_HEADER: usize = 32;

/// The extension header in which BIG TCP keeps an IPv6 length. It is never on the wire.
const JUMBO_OPTION: usize = 8;

/// Offsets count from the outer IP header.
pub struct Segmentable<'a> {
    /// Tags and labels.
    link: &'a [u8],
    /// As much as was captured.
    packet: &'a [u8],
    length: usize,
    /// The IP header that the transport belongs to. Zero, unless this is a tunnel.
    inner: usize,
    transport: usize,
    payload: usize,
    is_tcp: bool,
    /// The bytes of a jumbo option after the outer header.
    skipped: usize,
}

impl<'a> Segmentable<'a> {
    /// Nothing for what no host merges: fragments, other protocols and frames of a false length.
    pub fn of(contents: Contents<'a>) -> Option<Self> {
        let (link, packet) = contents.bytes.split_at_checked(contents.start)?;
        let recorded = contents.length.checked_sub(contents.start).filter(|_| contents.is_ip)?;
        let is_ipv6 = packet.first()? >> 4 == 6;
        let (length, skipped) = match number(packet, if is_ipv6 { 4 } else { 2 })? {
            0 if is_ipv6 && packet.get(6) == Some(&HOP_BY_HOP) => {
                (packet.get(41..44)? == [0, 0xc2, 4]).then_some((recorded, JUMBO_OPTION))?
            }
            0 => (recorded, 0),
            stated => (stated + if is_ipv6 { 40 } else { 0 }, 0),
        };
        let (inner, transport, is_tcp) = find_transport(packet)?;
        let header = match packet.get(transport + 12) {
            _ if !is_tcp => 8,
            Some(words) => Some(usize::from(words >> 4) * 4).filter(|header| *header >= 20)?,
            None => USUAL_TCP_HEADER,
        };
        let payload = transport + header;
        (payload <= length && length <= recorded.min(LONGEST_MERGED)).then_some(Self {
            link,
            packet,
            length,
            inner,
            transport,
            payload,
            is_tcp,
            skipped,
        })
    }

    /// What each packet on the wire has, from its IP header to its payload.
    pub fn header_length(&self) -> usize {
        self.payload - self.skipped
    }

    pub fn payload_length(&self) -> usize {
        self.length - self.payload
    }

    /// The same for each frame that one end of a connection sends.
    pub fn flow(&self) -> u64 {
        let addresses = if self.is_ipv6_at(self.inner) { 8..40 } else { 12..20 };
        let addresses = self.packet.get(self.inner + addresses.start..self.inner + addresses.end);
        let ports = self.packet.get(self.transport..self.transport + 4);
        FixedState::default().hash_one((addresses, ports, self.is_tcp))
    }

    /// The MSS option of a SYN.
    pub fn announced_size(&self) -> Option<usize> {
        const SYN: u8 = 0x02;
        (self.is_tcp && self.packet.get(self.transport + 13)? & SYN != 0).then_some(())?;
        let mut options =
            self.packet.get(self.transport + 20..self.payload.min(self.packet.len()))?;
        loop {
            options = match *options {
                [2, 4, ..] => return number(options, 2),
                [1, ..] => &options[1..],
                [2..=255, length @ 2..=255, ..] => options.get(length.into()..)?,
                _ => return None,
            };
        }
    }

    /// TCP's options, which take their room out of the MSS.
    pub fn option_length(&self) -> usize {
        (self.payload - self.transport).saturating_sub(20)
    }

    /// Gives `visit` what was captured of each packet of `size` bytes of payload, and its length.
    pub fn cut(&self, size: usize, mut visit: impl FnMut(&[u8], u32) -> Result<()>) -> Result<()> {
        const FIN_AND_PSH: u8 = 0x09;
        let captured = |from: usize, to: usize| {
            &self.packet[from.min(self.packet.len())..to.min(self.packet.len())]
        };
        let mut bytes = Vec::new();
        for start in (self.payload..self.length).step_by(size) {
            let end = self.length.min(start + size);
            let length = self.header_length() + end - start;
            bytes.clear();
            bytes.extend_from_slice(self.link);
            bytes.extend_from_slice(captured(0, self.payload));
            bytes.extend_from_slice(captured(start, end));
            if self.skipped != 0 {
                let option = self.link.len() + 40;
                bytes[self.link.len() + 6] = bytes[option];
                bytes.drain(option..bytes.len().min(option + self.skipped));
            }
            let packet = &mut bytes[self.link.len()..];
            for header in [0, self.inner] {
                let at = header.saturating_sub(self.skipped);
                let (field, uncounted) = if self.is_ipv6_at(header) { (4, 40) } else { (2, 0) };
                set_number(packet, at + field, length - at - uncounted);
            }
            let transport = self.transport - self.skipped;
            if !self.is_tcp {
                set_number(packet, transport + 4, length - transport);
            } else if let Some(flags) = packet.get_mut(transport + 13).filter(|_| end < self.length)
            {
                *flags &= !FIN_AND_PSH;
            }
            visit(&bytes, (self.link.len() + length) as u32)?;
        }
        Ok(())
    }

    fn is_ipv6_at(&self, header: usize) -> bool {
        self.packet.get(header).is_some_and(|first| first >> 4 == 6)
    }
}

/// Where the innermost IP header and the transport header start, and whether that is TCP.
fn find_transport(packet: &[u8]) -> Option<(usize, usize, bool)> {
    const CHECKSUM_KEY_AND_SEQUENCE: u8 = 0xb0;
    let mut inner = 0;
    let mut at = 0;
    let mut protocol = IPV4_IN_IP;
    for _ in 0..MOST_HEADERS {
        let header = packet.get(at..).unwrap_or_default();
        let (length, next) = match protocol {
            TCP | UDP => return Some((inner, at, protocol == TCP)),
            IPV4_IN_IP | IPV6_IN_IP => {
                inner = at;
                match *header.first()? {
                    first @ 0x45..=0x4f if number(header, 6)? & 0x3fff == 0 => {
                        (usize::from(first & 0x0f) * 4, *header.get(9)?)
                    }
                    0x60..=0x6f => (40, *header.get(6)?),
                    _ => return None,
                }
            }
            HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS => {
                (8 + 8 * usize::from(*header.get(1)?), header[0])
            }
            GRE if matches!(number(header, 2)?, 0x0800 | 0x86dd) => {
                let options = (header[0] & CHECKSUM_KEY_AND_SEQUENCE).count_ones() as usize;
                (4 + 4 * options, IPV4_IN_IP)
            }
            _ => return None,
        };
        at += length;
        protocol = next;
    }
    None
}

fn number(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

fn set_number(bytes: &mut [u8], at: usize, number: usize) {
    if let Some(field) = bytes.get_mut(at..at + 2) {
        field.copy_from_slice(&(number as u16).to_be_bytes());
    }
}
