//! Keeps a record of each flood on disk, with a small capture.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use limiter_common::layout::survey::{HEAD_BYTES, Sample};
use pcap_file::{
    DataLink,
    pcap::{PcapHeader, PcapPacket, PcapWriter},
};

use crate::{
    kernel::now,
    saved::{MOST_FLOOD_BYTES, StateDir},
    stats::{Flood, OpenRecord, Tick, survey},
};

const WRITES_EVERY: Duration = Duration::from_secs(5);

/// A capture has the flood's first frames, and then a few of each second.
const FIRST_FRAMES: usize = 1000;
const FRAMES_A_TICK: usize = 10;
const MOST_FRAMES: usize = 2000;

/// More than a flood's two files ever take, even while they are replaced.
const BYTES_OF_A_FLOOD: u64 = 1 << 20;

struct Recording {
    open: OpenRecord,
    frames: Vec<PcapPacket<'static>>,
    frames_written: usize,
    written_at: Option<Instant>,
}

#[derive(Default)]
pub struct Recorder {
    /// By the serial number of the flood.
    recordings: BTreeMap<u64, Recording>,
    last_id: u64,
    /// The time of the last sample that was read.
    read_until: u64,
    has_failed: bool,
}

impl Recorder {
    /// Gives a line for the log, if writing has begun to fail.
    pub fn note(&mut self, tick: &Tick) -> Option<String> {
        if tick.floods.is_empty() && self.recordings.is_empty() {
            return None;
        }
        let failure = self.record(tick).err();
        let is_news = !std::mem::replace(&mut self.has_failed, failure.is_some());
        failure.filter(|_| is_news).map(|error| format!("floods are not recorded: {error:#}"))
    }

    fn record(&mut self, tick: &Tick) -> Result<()> {
        let state = &tick.attachment.state;
        let dir = state.usage_dir()?;
        let now = now();
        let since = self.read_until.max(now.saturating_sub(2 * tick.elapsed.as_nanos() as u64));
        let frames = survey::frames(state.view(), since);
        self.read_until = frames.last().map_or(since, |(sample, _)| sample.time);
        for flood in &tick.floods {
            let own = frames.iter().filter(|(sample, _)| flood.includes(sample));
            self.recording_of(flood, tick, &dir).note(flood, tick, own.collect(), now);
        }
        let link =
            if state.view().environment.has_ethernet { DataLink::ETHERNET } else { DataLink::RAW };
        let wanted = self.recordings.len() as u64 * BYTES_OF_A_FLOOD;
        let mut outcome = Ok(());
        self.recordings.retain(|serial, recording| {
            // Its interface has been attached anew.
            if tick.floods.iter().all(|flood| flood.serial != *serial) {
                recording.open.record.end();
            }
            if let Err(error) = recording.write_if_due(&dir, link, wanted) {
                outcome = Err(error);
            }
            recording.open.record.ended_at.is_none()
        });
        outcome.with_context(|| format!("in {:?}", dir.path))
    }

    fn recording_of(&mut self, flood: &Flood, tick: &Tick, dir: &StateDir) -> &mut Recording {
        self.recordings.entry(flood.serial).or_insert_with(|| {
            let on_disk = dir.flood_ids().unwrap_or_default().pop().unwrap_or(0);
            self.last_id = self.last_id.max(on_disk).saturating_add(1);
            let open = OpenRecord::new(self.last_id, flood, tick.time);
            Recording { open, frames: Vec::new(), frames_written: 0, written_at: None }
        })
    }
}

impl Recording {
    fn note(&mut self, flood: &Flood, tick: &Tick, frames: Vec<&(Sample, Vec<u8>)>, now: u64) {
        let samples: Vec<_> = frames.iter().map(|(sample, _)| *sample).collect();
        self.open.note(flood, tick.elapsed, &samples);
        let wanted = FIRST_FRAMES.saturating_sub(self.frames.len()).max(FRAMES_A_TICK);
        let today = tick.time.duration_since(UNIX_EPOCH).unwrap_or_default();
        for (sample, head) in frames.into_iter().take(wanted.min(MOST_FRAMES - self.frames.len())) {
            let time = today.saturating_sub(Duration::from_nanos(now.saturating_sub(sample.time)));
            self.frames.extend(PcapPacket::new(time, sample.frame_length, head.clone()));
        }
    }

    fn write_if_due(&mut self, dir: &StateDir, datalink: DataLink, wanted: u64) -> Result<()> {
        let record = &mut self.open.record;
        let has_ended = record.ended_at.is_some();
        if !has_ended && self.written_at.is_some_and(|then| then.elapsed() < WRITES_EVERY) {
            return Ok(());
        }
        if self.written_at.is_none() {
            dir.make_room_for_floods(wanted, MOST_FLOOD_BYTES)?;
        }
        // The record matters more than the capture, and is smaller.
        dir.write_flood(record.id, record)?;
        self.written_at = Some(Instant::now());
        let is_due = has_ended || self.frames.len() > 2 * self.frames_written;
        if is_due && self.frames.len() > self.frames_written {
            let header = PcapHeader { datalink, snaplen: HEAD_BYTES as u32, ..Default::default() };
            let mut capture = Vec::new();
            let mut writer = PcapWriter::with_header(&mut capture, header)?;
            self.frames.iter().try_for_each(|frame| writer.write_packet(frame).map(drop))?;
            record.capture = Some(dir.write_capture(record.id, &capture)?);
            self.frames_written = self.frames.len();
            dir.write_flood(record.id, record)?;
        }
        Ok(())
    }
}
