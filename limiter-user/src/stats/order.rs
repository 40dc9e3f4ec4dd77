//! The orders in which a report can list sources.

use std::cmp::Ordering;

use clap::ValueEnum;

use super::{Merged, Reading, Report, Sources, Totals};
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
            Self::Dropped => {
                a.severity(|traffic| traffic.packets).cmp(&b.severity(|traffic| traffic.packets))
            }
            Self::Passed => most(|reading| reading.counts.passed.packets),
            Self::Packets => most(|reading| reading.counts.packets()),
            Self::Bytes => {
                most(|reading| reading.counts.passed.bytes + reading.counts.dropped.bytes)
            }
            Self::Address => a.source().cmp(&b.source()),
        }
    }
}

impl Report {
    /// With the `top` sources that come first, out of all that the table holds.
    pub fn sorted(state: &State, top: usize, order: Order) -> Self {
        let totals = Totals::read(&state.cpus);
        let sources = Sources::of(state);
        let first_of = |sources: Merged, is_wanted: fn(&Reading) -> bool| {
            let first = sources.first(top, is_wanted, |a, b| order.compare(a, b));
            first.iter().filter_map(Reading::named).collect()
        };
        Self {
            dry_run_sources: first_of(sources.in_dry_rules(), |reading| {
                reading.counts.dropped.packets > 0
            }),
            sources: first_of(sources.merged(), |_| true),
            ..Self::cumulative(totals, &Default::default(), &state.manifest.registry, 0)
        }
    }
}
