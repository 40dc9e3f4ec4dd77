//! The counters as `stats --json` gives them.

use limiter_common::layout::counters::Reason;
use serde::{Serialize, Serializer};

use super::{Counts, Merged, SourceCounts, Sources, Totals, Traffic, reason_text};
use crate::{
    attachment::State,
    plan::{Registry, RuleId},
    policy::Direction,
};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(rename = "reasons", serialize_with = "by_reason")]
    pub totals: Totals,
    /// What rules in a dry run would have dropped.
    pub would_drop: Traffic,
    pub delayed: Delays,
    pub rules: Vec<RuleCounts>,
    pub sources: Vec<SourceCounts>,
    /// Those that would lose most to rules in a dry run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dry_run_sources: Vec<SourceCounts>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Delays {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub mean_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RuleCounts {
    pub name: String,
    pub direction: Direction,
    /// The counts are then of what it would have done.
    pub dry_run: bool,
    #[serde(flatten)]
    pub counts: Counts,
}

impl RuleCounts {
    pub fn label(&self) -> String {
        format!(
            "{}{}",
            self.direction.label(&self.name),
            if self.dry_run { " (dry run)" } else { "" }
        )
    }
}

impl Report {
    pub fn of(state: &State, top: usize) -> Self {
        Self::cumulative(
            Totals::read(&state.cpus),
            &Sources::of(state).merged(),
            &state.manifest.registry,
            top,
        )
    }

    /// From totals that go back to the attach.
    pub(crate) fn cumulative(
        totals: Totals,
        sources: &Merged,
        registry: &Registry,
        top: usize,
    ) -> Self {
        let mut report = Self::recent(totals, sources, registry, top);
        for rule in &mut report.rules {
            let entry = registry.rule(&RuleId::named(rule.direction, &rule.name));
            let baseline =
                entry.map(|entry| if entry.is_dry { entry.dry_baseline } else { entry.baseline });
            rule.counts = rule.counts.since(baseline.unwrap_or_default());
        }
        report
    }

    /// From the difference between two readings.
    pub(crate) fn recent(
        totals: Totals,
        sources: &Merged,
        registry: &Registry,
        top: usize,
    ) -> Self {
        let rules = registry
            .rules
            .iter()
            .filter_map(|entry| {
                let name = entry.id.name()?.into();
                let direction = entry.id.direction;
                let counts =
                    if entry.is_dry { totals.dry_row(entry.row) } else { totals.row(entry.row) };
                Some(RuleCounts { name, direction, dry_run: entry.is_dry, counts })
            })
            .collect();
        let mean_seconds = totals.mean_delay().map(|mean| mean.as_secs_f64());
        let delayed = Delays { traffic: totals.of(Reason::Delayed), mean_seconds };
        Self {
            counts: totals.counts(),
            would_drop: totals.would_drop(),
            totals,
            delayed,
            rules,
            sources: sources.worst(top),
            dry_run_sources: Vec::new(),
        }
    }
}

fn by_reason<S: Serializer>(totals: &Totals, serializer: S) -> Result<S::Ok, S::Error> {
    serializer
        .collect_map(totals.reasons().map(|(reason, traffic)| (reason_text(reason).0, traffic)))
}
