//! For each value of each field of a packet, the rules that it satisfies.

use std::collections::BTreeSet;

use limiter_common::layout::{
    key::Family,
    plan::{Classifier, RuleSet, Settings},
};

use super::ranges::{self, Boundaries, Class, Tag};
use crate::policy::{Policy, Ports, Prefix, Rule, Side};

const FAMILIES: [Family; 2] = [Family::Ipv4, Family::Ipv6];

/// Past this many combinations of earlier rules, a rule is taken to be reachable.
const MAX_COMBINATIONS: usize = 100_000;

pub struct Fields {
    all: RuleSet,
    sources: [Boundaries; 2],
    destinations: [Boundaries; 2],
    protocols: Vec<RuleSet>,
    source_ports: Vec<RuleSet>,
    ports: Vec<RuleSet>,
    without_syn: RuleSet,
}

impl Fields {
    pub fn new(policy: &Policy) -> Self {
        let rules = &policy.rules;
        let listed =
            |side| policy.listings(side).map(move |listing| (listing.prefix, Tag::List(side)));
        let sources =
            || named(rules, |rule| &rule.from).chain(listed(Side::Allow)).chain(listed(Side::Deny));
        let (any_source, any_destination) =
            (those(rules, |rule| rule.from.is_none()), those(rules, |rule| rule.to.is_none()));
        Self {
            all: those(rules, |_| true),
            sources: FAMILIES.map(|family| ranges::partition(sources(), family, any_source)),
            destinations: FAMILIES.map(|family| {
                ranges::partition(named(rules, |rule| &rule.to), family, any_destination)
            }),
            protocols: (0..=u8::MAX)
                .map(|number| those(rules, |rule| rule.matches_protocol(number)))
                .collect(),
            source_ports: by_port(rules, |rule| &rule.source_port),
            ports: by_port(rules, |rule| &rule.port),
            without_syn: those(rules, |rule| !rule.syn),
        }
    }

    /// The lookup tables, leaving out any that would rule nothing out, and where they are.
    pub fn lay_out(&self, settings: &mut Settings) -> Vec<u64> {
        let mut entries = vec![self.all];
        let mut by_address = |tables: &[Boundaries; 2]| {
            let is_needed =
                tables.iter().flatten().any(|(_, class)| *class != Class::Rules(self.all));
            (
                [0, 1].map(|index| ranges::lay_out(&tables[index], FAMILIES[index], &mut entries)),
                is_needed,
            )
        };
        let (sources, has_sources) = by_address(&self.sources);
        let (destinations, has_destinations) = by_address(&self.destinations);
        let mut by_number = |table: &[RuleSet]| {
            if table.iter().all(|rules| *rules == self.all) {
                return 0;
            }
            entries.extend(table);
            (entries.len() - table.len()) as u32
        };
        (settings.sources, settings.has_source_ranges) = (sources, has_sources);
        settings.classifier = Classifier {
            all: self.all,
            without_syn: self.without_syn | !self.all,
            destinations,
            has_destinations: has_destinations.into(),
            protocols: by_number(&self.protocols),
            source_ports: by_number(&self.source_ports),
            ports: by_number(&self.ports),
        };
        entries
    }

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
        let by_number =
            [&self.protocols[..], &self.source_ports, &self.ports, &[self.all, self.without_syn]]
                .map(|table| table.iter().copied().collect::<BTreeSet<_>>());
        let by_family = [0, 1]
            .map(|index| [by_address(&self.sources[index]), by_address(&self.destinations[index])]);
        let takers = |rule: usize| {
            let mut takers = 0;
            for addresses in &by_family {
                for rivals in rivals(rule, addresses.iter().chain(&by_number))? {
                    takers |= 1 << std::num::NonZero::new(rivals)?.trailing_zeros();
                }
            }
            Some((rule, takers))
        };
        (0..self.all.count_ones() as usize).filter_map(takers).collect()
    }
}

/// For each kind of packet that `rule` matches, the earlier rules that match it too.
fn rivals<'a>(
    rule: usize,
    fields: impl Iterator<Item = &'a BTreeSet<RuleSet>>,
) -> Option<BTreeSet<RuleSet>> {
    let mut rivals = BTreeSet::from([(1 << rule) - 1]);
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

fn those(rules: &[Rule], test: impl Fn(&Rule) -> bool) -> RuleSet {
    rules.iter().enumerate().map(|(index, rule)| RuleSet::from(test(rule)) << index).sum()
}

fn named(
    rules: &[Rule],
    field: fn(&Rule) -> &Option<Vec<Prefix>>,
) -> impl Iterator<Item = (Prefix, Tag)> {
    let by_rule = rules.iter().enumerate();
    by_rule.flat_map(move |(index, rule)| {
        field(rule).iter().flatten().map(move |prefix| (*prefix, Tag::Rule(index)))
    })
}

fn by_port(rules: &[Rule], field: fn(&Rule) -> &Option<Vec<Ports>>) -> Vec<RuleSet> {
    let mut table = vec![those(rules, |rule| field(rule).is_none()); 1 << u16::BITS];
    for (index, rule) in rules.iter().enumerate() {
        for port in field(rule).iter().flatten().flat_map(|ports| ports.0.clone()) {
            table[usize::from(port)] |= 1 << index;
        }
    }
    table
}
