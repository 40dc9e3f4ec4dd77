//! The pinned maps of the sample that is always taken.

use std::path::Path;

use anyhow::Result;
use aya::EbpfLoader;
use limiter_common::layout::survey::{SAMPLES, SampleSlot, Survey};

use super::mapped::Mapped;
use crate::plan::SurveyView;

const STATE: (&str, &str) = ("SURVEY", "survey");
const RING: (&str, &str) = ("SURVEY_SAMPLES", "survey-samples");

/// With more CPUs than this, each takes fewer samples, so that the ring still holds a second's.
const CPUS_AT_FULL_RATE: u32 = 8;

pub fn use_pins(loader: &mut EbpfLoader, dir: &Path) {
    for ((name, pin), entries) in [(STATE, 1), (RING, SAMPLES)] {
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, entries);
    }
}

/// What the gap between one CPU's samples is multiplied by. Past a point, a flood that reaches only one
/// CPU would have too few.
pub fn gap_factor(cpus: u32) -> u32 {
    cpus.div_ceil(CPUS_AT_FULL_RATE).min(8)
}

pub struct PinnedSurvey {
    state: Mapped<Survey>,
    samples: Mapped<SampleSlot>,
}

impl PinnedSurvey {
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let both =
            Mapped::if_pinned(&dir.join(STATE.1))?.zip(Mapped::if_pinned(&dir.join(RING.1))?);
        Ok(both.map(|(state, samples)| Self { state, samples }))
    }

    pub fn view(&self) -> SurveyView<'_> {
        SurveyView { state: &self.state[0], samples: &self.samples }
    }
}
