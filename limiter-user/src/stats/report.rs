//! The counters as `stats --json` gives them.

use serde::{Serialize, Serializer};

use super::{Counts, SourceCounts, Sources, Totals, reason_text};
use crate::kernel::State;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(rename = "reasons", serialize_with = "by_reason")]
    pub totals: Totals,
    pub sources: Vec<SourceCounts>,
}

impl Report {
    pub fn of(state: &State, top: usize) -> Self {
        Self::new(Totals::read(&state.cpus), Sources::of(state), top)
    }

    pub fn new(totals: Totals, sources: Sources, top: usize) -> Self {
        Self { counts: totals.counts(), totals, sources: sources.worst(top) }
    }
}

fn by_reason<S: Serializer>(totals: &Totals, serializer: S) -> Result<S::Ok, S::Error> {
    serializer
        .collect_map(totals.reasons().map(|(reason, traffic)| (reason_text(reason).0, traffic)))
}
