//! The CPUs that a packet could ever run on, and the map of what each keeps to itself.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use aya::maps::MapData;

use super::{mapped::Mapped, sys};
use crate::counters::Cpus;

/// The map's name in the object, and its pin.
pub const CPUS: (&str, &str) = ("CPUS", "cpus");

const POSSIBLE: &str = "/sys/devices/system/cpu/possible";

/// The length of an array that is indexed by CPU. Their numbers can have gaps, as in `0-3,8-11`.
pub fn places() -> Result<u32> {
    let ranges = fs::read_to_string(POSSIBLE).with_context(|| format!("cannot read {POSSIBLE}"))?;
    let highest = ranges.trim().rsplit([',', '-']).next().and_then(|last| last.parse::<u32>().ok());
    Ok(highest.with_context(|| format!("{POSSIBLE} lists no CPU"))? + 1)
}

pub fn open(dir: &Path) -> Result<Cpus> {
    let (words, bytes_each) = Mapped::words(&dir.join(CPUS.1))?;
    Ok(Cpus::new(words, bytes_each))
}

/// The size of the entries depends on the host, so the object cannot declare it.
pub fn open_or_make(dir: &Path) -> Result<Cpus> {
    if !dir.join(CPUS.1).try_exists()? {
        let places = places()?;
        let array = sys::create_mappable_array(CPUS.0, Cpus::bytes_for_each_of(places), places)
            .context("the kernel refused to make limiter's counters")?;
        MapData::from_fd(array)?.pin(dir.join(CPUS.1))?;
    }
    open(dir)
}
