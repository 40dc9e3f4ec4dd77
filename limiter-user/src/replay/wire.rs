//! From a capture's records to the packets that were on the wire: in order, once each, unmerged.

use std::{io::Read, time::Duration};

use anyhow::Result;

use super::{
    CapturedFrame,
    copies::{Copies, Device, Sighting},
    downloads::Downloads,
    flow::Segment,
    merged::{MergedFrames, Unmerger},
    order::Sorter,
    reader::{self, Ending, Record},
    segments::Segmentable,
};
use crate::stats::Traffic;

pub struct Capture<R> {
    pub input: R,
    /// That of the link, if the operator gave it.
    pub mtu: Option<u16>,
    /// Whether the host's own downloads are left out, as `allow_replies` would spare them.
    pub spares_downloads: bool,
}

/// What there is to say of a capture besides its packets.
#[derive(Default)]
pub struct Summary {
    /// On the wire.
    pub packets: u64,
    /// From the first packet to the latest.
    pub duration: Duration,
    pub out_of_order: u64,
    pub ending: Ending,
    /// Frames that were left out, as another device had seen them.
    pub copies: u64,
    /// Frames that were counted, and may be such copies.
    pub suspected_copies: u64,
    pub merged: MergedFrames,
    /// What was left out as the host's own.
    pub downloads: Traffic,
    started: Option<Duration>,
}

impl Summary {
    /// The nanoseconds since the first packet.
    fn advance_to(&mut self, time: Option<Duration>) -> u64 {
        if let Some(time) = time {
            let started = *self.started.get_or_insert(time);
            self.out_of_order += u64::from(time < started.saturating_add(self.duration));
            self.duration = self.duration.max(time.saturating_sub(started));
        }
        self.duration.as_nanos().min(1 << 62) as u64
    }
}

impl<R: Read> Capture<R> {
    /// Gives `visit` each packet, with the nanoseconds since the first. That time never steps back.
    pub(super) fn read(
        self,
        mut visit: impl FnMut(u64, &CapturedFrame) -> Result<()>,
    ) -> Result<Summary> {
        let mut summary = Summary::default();
        let mut sorter = Sorter::default();
        let mut copies = Copies::default();
        let mut unmerger = Unmerger::new(self.mtu);
        let mut downloads = self.spares_downloads.then(Downloads::new);
        let mut in_order = |record: &Record| {
            let now = summary.advance_to(record.time);
            let frame = CapturedFrame::new(record.link, &record.data, record.length)?;
            let contents = frame.contents();
            match Device::of(record).map(|device| copies.sight(now, device, contents)) {
                Some(Sighting::Copy) => {
                    summary.copies += 1;
                    return Ok(());
                }
                Some(Sighting::Suspect) => summary.suspected_copies += 1,
                Some(Sighting::New) | None => {}
            }
            let mut send = |packet: &CapturedFrame| {
                summary.packets += 1;
                if let Some(downloads) = &mut downloads
                    && Segment::of(packet.contents())
                        .is_some_and(|segment| downloads.includes(segment))
                {
                    let contents = packet.contents();
                    let bytes = contents.length.saturating_sub(contents.start) as u64;
                    summary.downloads += Traffic { packets: 1, bytes };
                    return Ok(());
                }
                visit(now, packet)
            };
            if let Some(merged) = Segmentable::of(contents)
                && let Some(size) = unmerger.segment_size(&merged)
            {
                return merged.cut(size, |bytes, length| send(&frame.carrying(bytes, length)));
            }
            send(&frame)
        };
        let ending = reader::read(self.input, |record| sorter.take(record, &mut in_order))?;
        sorter.flush(&mut in_order)?;
        Ok(Summary { ending, merged: unmerger.counts, ..summary })
    }
}
