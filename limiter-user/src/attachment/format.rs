//! Which versions of the pinned state can be read.

use std::path::Path;

use anyhow::{Result, bail};

use super::pins::PinDir;
use crate::{kernel::bpf::manifest::FORMAT, problem::Problem};

/// That of the first release. Any changing command converts it.
const OLDEST_CONVERTED: u32 = 3;

/// From this one on, the state reads as it stands.
const OLDEST_READ: u32 = 4;

pub fn require_readable(format: u32, dir: &Path) -> Result<()> {
    let name = || PinDir::at(dir).owner().map(|owner| owner.name);
    bail!(match format {
        OLDEST_READ..=FORMAT => return Ok(()),
        OLDEST_CONVERTED..OLDEST_READ => Problem::new(
            format!("{} runs the program of an earlier limiter", name()?),
            format!("run `limiter upgrade {}` first, which keeps all its state", name()?),
        ),
        ..OLDEST_CONVERTED => Problem::new(
            format!("no release of limiter pinned this state (format {format})"),
            "run `limiter detach`, which works with every format, and attach again",
        ),
        _ => Problem::new(
            format!(
                "a newer limiter pinned this state (format {format}; this one reads up to {FORMAT})"
            ),
            "use the newer limiter, or run `limiter detach`, which works with every format",
        ),
    })
}
