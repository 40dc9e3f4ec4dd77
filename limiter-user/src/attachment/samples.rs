//! Reads a sample of the frames that the program drops, or passes.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use aya::maps::{Map, MapData, RingBuf};
use limiter_common::layout::{
    key::Address,
    samples::{SNAP_LENGTH, Sample},
};

use super::Attachment;
use crate::{
    kernel::bpf::{clock, object::SAMPLES},
    policy::Prefix,
    problem::Problem,
};

pub struct SampledFrame {
    pub time: SystemTime,
    pub length: u32,
    pub bytes: Vec<u8>,
}

/// Which frames are wanted. The default is every drop.
#[derive(Default, PartialEq)]
pub struct Wanted {
    pub passed: bool,
    pub source: Option<Prefix>,
    pub rule: Option<String>,
}

pub struct Samples {
    attachment: Attachment,
    ring: RingBuf<MapData>,
    /// The ring has one read position, so it can have only one reader.
    _lock: File,
}

impl Samples {
    pub fn open(attachment: Attachment, wanted: &Wanted) -> Result<Self> {
        let rows = wanted.rule.as_deref().map_or(Ok(0), |name| rows_of(&attachment, name))?;
        let lock = File::open(&attachment.state.dir)?;
        if lock.try_lock().is_err() {
            bail!(Problem::new(
                format!("another capture of {} is running", attachment.interface),
                "let it finish or end it (`pgrep -a limiter` lists them), then try again",
            ));
        }
        let map = MapData::from_pin(attachment.state.dir.join(SAMPLES.1))?;
        let mut samples = Self { ring: Map::RingBuf(map).try_into()?, attachment, _lock: lock };
        samples.allow(0);
        samples.ask_for(wanted, rows);
        // Whatever is waiting was meant for an earlier reader.
        samples.take();
        Ok(samples)
    }

    fn ask_for(&self, wanted: &Wanted, rows: u64) {
        let filter = &self.attachment.state.control().capture;
        let source = wanted.source.map(Prefix::translated);
        filter.wants_passed.set(wanted.passed.into());
        filter.rows.set(rows);
        filter.family.set(source.map_or(0, |source| source.family() as u64 + 1));
        let Some(source) = source else { return };
        let prefix = [
            (&filter.address, source.first().into()),
            (&filter.mask, Address::mask(source.length())),
        ];
        for ([first, second], Address { high, low }) in prefix {
            first.set(high);
            second.set(low);
        }
    }

    /// Lets each CPU send up to `count` more frames.
    pub fn allow(&self, count: u64) {
        self.attachment.state.cpus.iter().for_each(|cpu| cpu.samples_left.set(count));
    }

    pub fn is_detached(&self) -> bool {
        !self.attachment.state.dir.exists()
    }

    /// The frames since the last call, oldest first.
    pub fn take(&mut self) -> Vec<SampledFrame> {
        let boot = SystemTime::now() - Duration::from_nanos(clock::now());
        let mut frames = Vec::new();
        while let Some(item) = self.ring.next() {
            let Ok(sample) = bytemuck::try_from_bytes::<Sample>(&item) else { continue };
            frames.push(SampledFrame {
                time: boot + Duration::from_nanos(sample.time),
                length: sample.length as u32,
                bytes: sample.bytes[..SNAP_LENGTH.min(sample.length as usize)].to_vec(),
            });
        }
        frames.sort_by_key(|frame| frame.time);
        frames
    }
}

/// As [`CaptureFilter`](limiter_common::layout::control::CaptureFilter) takes them.
fn rows_of(attachment: &Attachment, name: &str) -> Result<u64, Problem> {
    let records = attachment.state.manifest.registry.rules.iter();
    let rows: Vec<_> =
        records.filter(|rule| rule.id.name() == Some(name)).map(|rule| rule.row).collect();
    let Some((first, last)) = rows.first().zip(rows.last()) else {
        let names: Vec<_> =
            attachment.state.policy().rules.iter().map(|rule| format!("{:?}", rule.name)).collect();
        let remedy = match names.is_empty() {
            true => "leave --rule out, as the policy has no rules".into(),
            false => format!("name one of {}", names.join(", ")),
        };
        return Err(Problem::new(format!("the policy has no rule named {name:?}"), remedy));
    };
    Ok(u16::from_le_bytes([*first, *last]).into())
}

impl Drop for Samples {
    fn drop(&mut self) {
        self.allow(0);
    }
}
