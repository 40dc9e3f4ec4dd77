//! The orders in which a report can list sources.

use std::cmp::Ordering;

use clap::ValueEnum;

use super::{Reading, Report, Sources, Totals};
use crate::attachment::State;

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Order {
    /// Most packets dropped by their own doing
    #[default]
    Dropped,
    /// Most packets passed
    Passed,
    /// Most packets sent, whether passed or dropped
    Packets,
    /// Most bytes sent, whether passed or dropped
    Bytes,
    /// Lowest address
    Address,
}

impl Order {
    fn compare(self, a: &Reading, b: &Reading) -> Ordering {
        let most = |amount: fn(&Reading) -> u64| amount(b).cmp(&amount(a));
        match self {
            Self::Dropped => a.severity(|its| its.packets).cmp(&b.severity(|its| its.packets)),
            Self::Passed => most(|its| its.counts.passed.packets),
            Self::Packets => most(|its| its.counts.packets()),
            Self::Bytes => most(|its| its.counts.passed.bytes + its.counts.dropped.bytes),
            Self::Address => a.source().cmp(&b.source()),
        }
    }
}

impl Report {
    /// With the `top` sources that come first, out of all that the table holds.
    pub fn sorted(state: &State, top: usize, order: Order) -> Self {
        let (totals, sources) = (Totals::read(&state.cpus), Sources::of(state).merged());
        let first = sources.first(top, |_| true, |a, b| order.compare(a, b));
        Self {
            sources: first.iter().filter_map(Reading::named).collect(),
            ..Self::cumulative(totals, &Default::default(), &state.manifest.registry, 0)
        }
    }
}
