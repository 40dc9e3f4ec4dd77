//! The pinned maps of fair sharing. The first policy that needs them makes them, and they then stay,
//! so that known sources outlast every change.

use std::path::Path;

use anyhow::Result;
use aya::EbpfLoader;
use limiter_common::layout::sharing::{FloodLog, KnownLine, LINES, Sharing};

use super::mapped::Mapped;
use crate::plan::SharingView;

const STATE: (&str, &str) = ("SHARING", "sharing");
const FILTER: (&str, &str) = ("SOURCE_FILTER", "source-filter");
const KNOWN: (&str, &str) = ("KNOWN_SOURCES", "known-sources");
const LOGS: (&str, &str) = ("FLOOD_LOGS", "flood-logs");

pub fn use_pins(loader: &mut EbpfLoader, dir: &Path, cpus: u32) {
    for ((name, pin), entries) in [(STATE, 1), (FILTER, LINES), (KNOWN, LINES), (LOGS, cpus)] {
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, entries);
    }
}

pub struct PinnedSharing {
    state: Mapped<Sharing>,
    known: Mapped<KnownLine>,
    logs: Mapped<FloodLog>,
}

impl PinnedSharing {
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        // A command that was killed may have made only some of them.
        for (_, pin) in [STATE, KNOWN, LOGS] {
            if !dir.join(pin).try_exists()? {
                return Ok(None);
            }
        }
        Ok(Some(Self {
            state: Mapped::open(&dir.join(STATE.1))?,
            known: Mapped::open(&dir.join(KNOWN.1))?,
            logs: Mapped::open(&dir.join(LOGS.1))?,
        }))
    }

    pub fn view(&self) -> SharingView<'_> {
        SharingView { state: &self.state[0], known: &self.known, logs: &self.logs }
    }
}
