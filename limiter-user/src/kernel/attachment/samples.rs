//! Reads a sample of the frames that the program drops.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use aya::maps::{Map, MapData, RingBuf};
use limiter_common::layout::samples::{SNAP_LENGTH, Sample};

use super::Attachment;
use crate::{
    kernel::bpf::{clock, object::SAMPLES},
    problem::Problem,
};

pub struct DroppedFrame {
    pub time: SystemTime,
    pub length: u32,
    pub bytes: Vec<u8>,
}

pub struct Samples {
    attachment: Attachment,
    ring: RingBuf<MapData>,
    /// The ring has one read position, so it can have only one reader.
    _lock: File,
}

impl Samples {
    pub fn open(attachment: Attachment) -> Result<Self> {
        attachment.require_format(3)?;
        let lock = File::open(&attachment.state.dir)?;
        if lock.try_lock().is_err() {
            bail!(Problem::new(
                format!("another capture of {} is running", attachment.interface),
                "let it finish or end it (`pgrep -a limiter` lists them), then try again",
            ));
        }
        let map = MapData::from_pin(attachment.state.dir.join(SAMPLES.1))?;
        let mut samples = Self { ring: Map::RingBuf(map).try_into()?, attachment, _lock: lock };
        // Whatever is waiting was meant for an earlier reader.
        samples.take();
        Ok(samples)
    }

    /// Lets each CPU send up to `count` more frames.
    pub fn allow(&self, count: u64) {
        self.attachment.state.cpus.iter().for_each(|cpu| cpu.samples_left.set(count));
    }

    pub fn is_detached(&self) -> bool {
        !self.attachment.state.dir.exists()
    }

    /// The frames since the last call, oldest first.
    pub fn take(&mut self) -> Vec<DroppedFrame> {
        let boot = SystemTime::now() - Duration::from_nanos(clock::now());
        let mut frames = Vec::new();
        while let Some(item) = self.ring.next() {
            let Ok(sample) = bytemuck::try_from_bytes::<Sample>(&item) else { continue };
            frames.push(DroppedFrame {
                time: boot + Duration::from_nanos(sample.time),
                length: sample.length as u32,
                bytes: sample.bytes[..SNAP_LENGTH.min(sample.length as usize)].to_vec(),
            });
        }
        frames.sort_by_key(|frame| frame.time);
        frames
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        self.allow(0);
    }
}
