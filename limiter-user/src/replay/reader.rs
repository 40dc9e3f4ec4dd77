//! Streams the frames of a pcap or pcapng capture.

use std::{
    io::{self, ErrorKind, Read},
    time::Duration,
};

use anyhow::{Result, bail};
use pcap_file::{
    DataLink,
    pcap::{PcapReader, PcapTsResolution},
    pcapng::{PcapNgReader, blocks::Block},
};

use super::CapturedFrame;
use crate::problem::Problem;

const PCAPNG: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const COMPRESSED: [&[u8]; 4] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zX", b"BZh"];

/// No packet is longer. A record that claims to be is damage, not a packet that was cut off.
const LONGEST_RECORD: usize = 8 << 20;

/// What there is to say of a capture besides its packets.
#[derive(Default)]
pub struct Summary {
    pub frames: u64,
    /// From the first packet to the latest.
    pub duration: Duration,
    pub out_of_order: u64,
    pub is_cut_off: bool,
    started: Option<Duration>,
}

/// Gives `visit` each frame, with the nanoseconds since the first. That time never steps back.
pub fn read(
    mut input: impl Read,
    mut visit: impl FnMut(u64, &CapturedFrame) -> Result<()>,
) -> Result<Summary> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    if COMPRESSED.iter().any(|start| magic.starts_with(start)) {
        bail!(Problem::new(
            "the capture is compressed",
            "unpack it on the way: zcat FILE | limiter replay - ..."
        ));
    }
    let mut summary = Summary::default();
    let mut record = |time: Option<Duration>, link, data: &[u8], length| {
        if let Some(time) = time {
            let started = *summary.started.get_or_insert(time);
            summary.out_of_order += u64::from(time < started.saturating_add(summary.duration));
            summary.duration = summary.duration.max(time.saturating_sub(started));
        }
        summary.frames += 1;
        let now = summary.duration.as_nanos().min(1 << 62) as u64;
        visit(now, &CapturedFrame::new(link, data, length)?)
    };
    let mut input = Ending { input: magic.as_slice().chain(input), has_ended: false };
    let damage = if magic == PCAPNG {
        pcapng(&mut input, &mut record)
    } else {
        pcap(&mut input, &mut record)
    }?;
    match damage {
        None => {}
        Some(damage) if input.has_ended && is_early_end(&damage) => summary.is_cut_off = true,
        Some(damage) => bail!(Problem::new(
            format!("the capture is damaged after {} packets: {damage:#}", summary.frames),
            "copy it again, or repair it with pcapfix",
        )),
    }
    Ok(summary)
}

trait Record: FnMut(Option<Duration>, DataLink, &[u8], u32) -> Result<()> {}
impl<F: FnMut(Option<Duration>, DataLink, &[u8], u32) -> Result<()>> Record for F {}

/// Gives the error that stopped it short of the end, if any.
fn pcap(input: impl Read, record: &mut impl Record) -> Result<Option<anyhow::Error>> {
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
        record(Some(time), link, &packet.data, packet.orig_len)?;
    }
    Ok(None)
}

fn pcapng(input: impl Read, record: &mut impl Record) -> Result<Option<anyhow::Error>> {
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
        let Some(interface) = state.interfaces().get(interface as usize) else {
            return Ok(Some(anyhow::anyhow!("a packet names no known interface")));
        };
        record(time, interface.linktype, &data[..data.len().min(length as usize)], length)?;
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

/// Notes whether its input was read to the end.
struct Ending<R> {
    input: R,
    has_ended: bool,
}

impl<R: Read> Read for Ending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|length| self.has_ended = *length == 0)
    }
}
