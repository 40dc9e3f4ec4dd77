//! The CPUs that a packet could ever run on.

use std::fs;

use anyhow::{Context, Result};

const POSSIBLE: &str = "/sys/devices/system/cpu/possible";

/// The length of an array that is indexed by CPU. Their numbers can have gaps, as in `0-3,8-11`.
pub fn places() -> Result<u32> {
    let ranges = fs::read_to_string(POSSIBLE).with_context(|| format!("cannot read {POSSIBLE}"))?;
    let highest = ranges.trim().rsplit([',', '-']).next().and_then(|last| last.parse::<u32>().ok());
    Ok(highest.with_context(|| format!("{POSSIBLE} lists no CPU"))? + 1)
}
