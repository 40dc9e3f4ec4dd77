//! The pinned maps of known sources, which outlast every change of policy.

use std::path::Path;

use anyhow::Result;
use aya::EbpfLoader;
use limiter_common::{
    layout::{sharing::KnownLine, word::Word},
    sharing::known::summarise,
};

use super::mapped::Mapped;
use crate::plan::KnownView;

const LINES: (&str, &str) = ("KNOWN_SOURCES", "known-sources");
const HISTORIES: (&str, &str) = ("KNOWN_HISTORIES", "known-histories");
const FILTER: (&str, &str) = ("KNOWN_FILTER", "known-filter");

pub fn use_pins(loader: &mut EbpfLoader, dir: &Path, lines: u32) {
    for (name, pin) in [LINES, HISTORIES, FILTER] {
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, lines);
    }
}

/// For lines that the program has not written itself.
pub fn rebuild_filter(dir: &Path) -> Result<()> {
    let lines = Mapped::<KnownLine>::open(&dir.join(LINES.1))?;
    let filter = Mapped::<Word>::open(&dir.join(FILTER.1))?;
    lines.iter().zip(filter.iter()).for_each(|(line, word)| summarise(line, word));
    Ok(())
}

pub struct PinnedKnown {
    lines: Mapped<KnownLine>,
    histories: Option<Mapped<KnownLine>>,
}

impl PinnedKnown {
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let histories = Mapped::if_pinned(&dir.join(HISTORIES.1))?;
        Ok(Mapped::if_pinned(&dir.join(LINES.1))?.map(|lines| Self { lines, histories }))
    }

    pub fn view(&self) -> KnownView<'_> {
        KnownView { lines: &self.lines, histories: self.histories.as_deref().unwrap_or_default() }
    }
}
