//! Streams the records of a pcap or pcapng capture.

use std::{
    borrow::Cow,
    io::{self, ErrorKind, Read},
    time::Duration,
};

use anyhow::{Result, bail};
use pcap_file::{
    DataLink,
    pcap::{PcapReader, PcapTsResolution},
    pcapng::{PcapNgReader, blocks::Block},
};

use super::unpack::{Unpacked, peek};
use crate::problem::Problem;

const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

/// No packet is longer. A record that claims to be is damage, not a packet that was cut off.
const LONGEST_RECORD: usize = 8 << 20;

/// One frame, as the file has it.
pub struct Record<'a> {
    pub time: Option<Duration>,
    /// Only in a file that describes several.
    pub interface: Option<u32>,
    pub link: DataLink,
    pub data: Cow<'a, [u8]>,
    /// Before the snap length cut it.
    pub length: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Whole,
    CutInPacket,
    CutInGzip,
}

pub fn read(input: impl Read, mut visit: impl FnMut(Record) -> Result<()>) -> Result<Ending> {
    let mut input = Unpacked::new(input)?;
    let mut records = 0_u64;
    let mut counting = |record: Record| {
        records += 1;
        visit(record)
    };
    let (magic, bytes) = peek(&mut input)?;
    let outcome =
        if magic == PCAPNG { pcapng(bytes, &mut counting) } else { pcap(bytes, &mut counting) };
    let has_ended = input.has_ended;
    let is_gzip_cut = input.finish()?;
    if is_gzip_cut && has_ended && records == 0 {
        bail!(Problem::new("the gzip file is cut off before its first packet", "copy it again"));
    }
    match outcome? {
        Some(damage) if !(has_ended && is_early_end(&damage)) => bail!(Problem::new(
            format!("the capture is damaged after {records} packets: {damage:#}"),
            "copy it again, or repair it with pcapfix",
        )),
        _ if is_gzip_cut => Ok(Ending::CutInGzip),
        Some(_) => Ok(Ending::CutInPacket),
        None => Ok(Ending::Whole),
    }
}

trait Visit: FnMut(Record) -> Result<()> {}
impl<F: FnMut(Record) -> Result<()>> Visit for F {}

/// Gives the error that stopped it short of the end, if any.
fn pcap(input: impl Read, visit: &mut impl Visit) -> Result<Option<anyhow::Error>> {
    let mut reader = PcapReader::with_capacity(input, LONGEST_RECORD).map_err(not_a_capture)?;
    let header = reader.header();
    // The upper half says whether frames end in a checksum.
    let link = DataLink::from(u32::from(header.datalink) & 0xffff);
    let fraction = if header.ts_resolution == PcapTsResolution::MicroSecond { 1000 } else { 1 };
    while let Some(packet) = reader.next_raw_packet() {
        let packet = match packet {
            Ok(packet) => packet,
            Err(error) => return Ok(Some(error.into())),
        };
        let time = Duration::from_secs(packet.ts_sec.into())
            + Duration::from_nanos(u64::from(packet.ts_frac) * fraction);
        let data = Cow::Borrowed(&*packet.data);
        let length = packet.orig_len;
        visit(Record { time: Some(time), interface: None, link, data, length })?;
    }
    Ok(None)
}

fn pcapng(input: impl Read, visit: &mut impl Visit) -> Result<Option<anyhow::Error>> {
    let mut reader = PcapNgReader::with_capacity(input, LONGEST_RECORD).map_err(not_a_capture)?;
    while let Some(block) = reader.next_block() {
        let (block, state) = match block {
            Ok(block) => block,
            Err(error) => return Ok(Some(error.into())),
        };
        let (interface, time, data, length) = match &block {
            Block::EnhancedPacket(packet) => {
                (packet.interface_id, Some(packet.timestamp), &packet.data, packet.original_len)
            }
            Block::Packet(packet) => (
                packet.interface_id.into(),
                Some(packet.timestamp),
                &packet.data,
                packet.original_len,
            ),
            Block::SimplePacket(packet) => (0, None, &packet.data, packet.original_len),
            _ => continue,
        };
        let Some(description) = state.interfaces().get(interface as usize) else {
            return Ok(Some(anyhow::anyhow!("a packet names no known interface")));
        };
        visit(Record {
            time,
            interface: (state.interfaces().len() > 1).then_some(interface),
            link: description.linktype,
            data: Cow::Borrowed(&data[..data.len().min(length as usize)]),
            length,
        })?;
    }
    Ok(None)
}

fn not_a_capture(_: impl std::error::Error) -> Problem {
    Problem::new("this is not a pcap or pcapng capture", "make one with `tcpdump -w FILE`")
}

fn is_early_end(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == ErrorKind::UnexpectedEof)
}
