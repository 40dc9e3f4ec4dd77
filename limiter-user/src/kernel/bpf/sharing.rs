//! The pinned maps of fair sharing. The first policy that needs them makes them, and they then stay.

use std::path::Path;

use anyhow::Result;
use aya::EbpfLoader;
use limiter_common::layout::{
    plan::Settings,
    sharing::{FloodLog, Sharing},
};

use super::mapped::Mapped;
use crate::plan::SharingView;

const STATE: (&str, &str) = ("SHARING", "sharing");
const RECENT: (&str, &str) = ("RECENT_SOURCES", "recent-sources");
const LOGS: (&str, &str) = ("FLOOD_LOGS", "flood-logs");

pub fn use_pins(loader: &mut EbpfLoader, dir: &Path, settings: &Settings, cpus: u32) {
    for ((name, pin), entries) in [(STATE, 1), (RECENT, settings.recent_words), (LOGS, cpus)] {
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, entries);
    }
}

pub fn has_recent_sources(dir: &Path) -> bool {
    dir.join(RECENT.1).exists()
}

pub struct PinnedSharing {
    state: Mapped<Sharing>,
    logs: Mapped<FloodLog>,
}

impl PinnedSharing {
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        // A command that was killed may have made only one of them.
        let both =
            Mapped::if_pinned(&dir.join(STATE.1))?.zip(Mapped::if_pinned(&dir.join(LOGS.1))?);
        Ok(both.map(|(state, logs)| Self { state, logs }))
    }

    pub fn view(&self) -> SharingView<'_> {
        SharingView { state: &self.state[0], logs: &self.logs }
    }
}
