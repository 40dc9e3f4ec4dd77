//! Finds the rules that no packet can reach.

use std::collections::BTreeSet;

use limiter_common::layout::classifier::RuleSet;

use super::{
    classifier::{Fields, those},
    ranges::{Boundaries, Class},
};
use crate::policy::{Payload, Rule};

/// Past this many combinations of earlier rules, a rule is taken to be reachable.
const MAX_COMBINATIONS: usize = 100_000;

impl Fields<'_> {
    /// The rules that no packet can reach. With each come the earlier rules that take its packets,
    /// or none if the lists do or it contradicts itself.
    pub fn unreachable(&self) -> Vec<(usize, RuleSet)> {
        let by_address = |boundaries: &Boundaries| -> BTreeSet<RuleSet> {
            boundaries
                .iter()
                .filter_map(
                    |(_, class)| if let Class::Rules(rules) = class { Some(*rules) } else { None },
                )
                .collect()
        };
        let tables = self.tables.iter().filter_map(|table| table.get(1..));
        let by_number: Vec<BTreeSet<_>> = tables
            .map(|table| table.iter().copied().collect())
            .chain([
                self.by_payload(),
                self.by_flag(|rule| rule.established),
                self.by_flag(|rule| rule.known),
            ])
            .chain([[those(self.rules, |rule| !rule.contradicts_itself())].into()])
            .collect();
        let by_family = [0, 1]
            .map(|index| [by_address(&self.sources[index]), by_address(&self.destinations[index])]);
        let enforced = those(self.rules, |rule| !rule.dry_run);
        let takers = |rule: usize| {
            let mut takers = 0;
            for addresses in &by_family {
                for rivals in rivals(rule, enforced, addresses.iter().chain(&by_number))? {
                    takers |= 1 << std::num::NonZero::new(rivals)?.trailing_zeros();
                }
            }
            Some((rule, takers))
        };
        (0..self.rules.len()).filter_map(takers).collect()
    }

    /// For a packet with none of the patterns, and for one with each.
    fn by_payload(&self) -> BTreeSet<RuleSet> {
        let allows = |rule: &Rule, held: Option<&Payload>| {
            let is_held = |wanted| held.is_some_and(|held| held.implies(wanted));
            rule.payload.as_ref().is_none_or(|patterns| patterns.iter().any(is_held))
        };
        let packets = self.payloads().map(|(_, pattern)| Some(pattern)).chain([None]);
        packets.map(|held| those(self.rules, |rule| allows(rule, held))).collect()
    }

    fn by_flag(&self, flag: fn(&Rule) -> Option<bool>) -> BTreeSet<RuleSet> {
        [true, false].map(|is| those(self.rules, |rule| flag(rule) != Some(!is))).into()
    }
}

/// For each kind of packet that `rule` matches, the earlier ones among `enforced` that match it too.
fn rivals<'a>(
    rule: usize,
    enforced: RuleSet,
    fields: impl Iterator<Item = &'a BTreeSet<RuleSet>>,
) -> Option<BTreeSet<RuleSet>> {
    let mut rivals = BTreeSet::from([((1 << rule) - 1) & enforced]);
    for field in fields {
        if rivals.len() * field.len() > MAX_COMBINATIONS {
            return None;
        }
        let matching = || field.iter().filter(|rules| *rules >> rule & 1 == 1);
        rivals =
            rivals.iter().flat_map(|so_far| matching().map(move |rules| so_far & rules)).collect();
    }
    Some(rivals)
}
