//! Counts the packets whose rule depends on something that a capture does not hold.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::plan::Registry;

#[derive(Serialize)]
pub struct Undecided {
    pub rule: String,
    pub packets: u64,
}

/// By a rule's place in the registry.
#[derive(Default)]
pub struct UndecidedCounts(BTreeMap<usize, u64>);

impl UndecidedCounts {
    pub fn count(&mut self, rule: usize) {
        *self.0.entry(rule).or_default() += 1;
    }

    pub fn named(self, registry: &Registry) -> Vec<Undecided> {
        let named = self.0.into_iter().filter_map(|(rule, packets)| {
            Some(Undecided { rule: registry.rules.get(rule)?.id.name()?.into(), packets })
        });
        named.collect()
    }
}
