//! For each value of each field of a packet, the rules that it satisfies.

use std::{
    net::{IpAddr, Ipv4Addr},
    ops::RangeInclusive,
};

use limiter_common::{
    classify::ranges::ALLOWED,
    layout::{
        classifier::{Classifier, FieldTables, ICMPV6_TYPES, PATTERN_LENGTH, Pattern, RuleSet},
        key::Family,
        plan::Settings,
    },
};

use super::ranges::{self, Boundaries, Class, Tag};
use crate::policy::{End, Payload, Policy, Prefix, Rule, Side};

const FAMILIES: [Family; 2] = [Family::Ipv4, Family::Ipv6];

/// The entries in the table of a field of one byte.
const BYTE_TABLE: usize = 257;

/// The rules for a packet that lacks the field, and then for each of its values.
pub(super) type FieldTable = Vec<RuleSet>;

pub struct Fields<'a> {
    pub(super) rules: &'a [Rule],
    pub(super) sources: [Boundaries; 2],
    pub(super) destinations: [Boundaries; 2],
    tunnel_peers: [Boundaries; 2],
    dhcp_clients: Class,
    /// Protocol, source port, port, TCP flags, and the rest of [`FieldTables`]. One that no rule needs is empty.
    pub(super) tables: [FieldTable; 9],
}

impl<'a> Fields<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let rules = &policy.rules[..];
        let listed =
            |side| policy.listings(side).map(move |listing| (listing.prefix, Tag::List(side)));
        let sources =
            || named(rules, Rule::sources).chain(listed(Side::Allow)).chain(listed(Side::Deny));
        let any_source = those(rules, |rule| rule.sources().is_none());
        let any_destination = those(rules, |rule| rule.destinations().is_none());
        let bytes = || 0..=u16::from(u8::MAX);
        let tables = [
            table(rules, u8::MAX.into(), |rule| {
                let numbers = bytes().filter(|number| rule.matches_protocol(*number as u8));
                Some(numbers).filter(|numbers| numbers.clone().count() < bytes().count())
            }),
            table(rules, u16::MAX, |rule| spanned(&rule.source_port)),
            table(rules, u16::MAX, |rule| spanned(&rule.port)),
            table(rules, u8::MAX.into(), |rule| {
                let flags = bytes().filter(|flags| rule.matches_tcp_flags(*flags as u8));
                rule.has_tcp_flags().then_some(flags)
            }),
            table(rules, 2 * ICMPV6_TYPES - 1, Rule::icmp_types),
            table(rules, u16::MAX, |rule| spanned(&rule.length)),
            table(rules, u8::MAX.into(), |rule| spanned(&rule.ttl)),
            table(rules, 63, |rule| spanned(&rule.dscp)),
            table(rules, 1, |rule| rule.fragment.map(|wanted| [wanted.into()])),
        ];
        Self {
            rules,
            sources: FAMILIES.map(|family| ranges::partition(sources(), family, any_source)),
            destinations: FAMILIES.map(|family| {
                ranges::partition(named(rules, Rule::destinations), family, any_destination)
            }),
            tunnel_peers: FAMILIES.map(|family| {
                let peers = policy.tunnels.iter().map(|peer| (*peer, Tag::List(Side::Allow)));
                ranges::partition(peers, family, 0)
            }),
            dhcp_clients: dhcp_clients(policy),
            tables,
        }
    }

    /// The lookup tables and the field tables, less any that would rule nothing out. The settings
    /// are told where they are.
    pub fn lay_out(&self, settings: &mut Settings) -> (Vec<u64>, Vec<u64>) {
        let all = those(self.rules, |_| true);
        let mut entries = vec![all];
        let mut by_address = |tables: &[Boundaries; 2]| {
            let is_needed = tables.iter().flatten().any(|(_, class)| *class != Class::Rules(all));
            (
                [0, 1].map(|index| ranges::lay_out(&tables[index], FAMILIES[index], &mut entries)),
                is_needed,
            )
        };
        let (sources, has_sources) = by_address(&self.sources);
        let (destinations, has_destinations) = by_address(&self.destinations);
        (settings.tunnel_peers, _) = by_address(&self.tunnel_peers);
        // No table starts at zero, which stands for none.
        let mut field_entries = vec![0];
        let [protocol, source_port, port, tcp_flags, details @ ..] = &self.tables;
        for (table, start) in
            [(protocol, FieldTables::PROTOCOL), (tcp_flags, FieldTables::TCP_FLAGS)]
        {
            field_entries.extend(table);
            field_entries.resize(start as usize + BYTE_TABLE, all);
        }
        let others = [source_port, port].into_iter().chain(details);
        let starts = Vec::from_iter(others.map(|table| append(&mut field_entries, table)));
        let fields = *bytemuck::from_bytes(bytemuck::cast_slice(&starts));
        let patterns: Vec<_> =
            self.payloads().map(|(rule, payload)| pattern(rule, payload)).collect();
        settings.dhcp_class = match self.dhcp_clients {
            Class::Rules(rules) => append(&mut entries, &[rules]),
            Class::Listed(_) => ALLOWED,
        };
        settings.sources = sources;
        settings.has_source_ranges = has_sources;
        settings.classifier = Classifier {
            all,
            restrictive: those(self.rules, Rule::restricts),
            dropping: those(self.rules, |rule| rule.restricts() && rule.drops_all()),
            dry: those(self.rules, |rule| rule.dry_run),
            detailed: those(self.rules, |rule| rule.dry_run || rule.looks_past_the_ports()),
            with_payload: those(self.rules, |rule| rule.payload.is_some()),
            established: those(self.rules, |rule| rule.established == Some(true)),
            not_established: those(self.rules, |rule| rule.established == Some(false)),
            known: those(self.rules, |rule| rule.known == Some(true)),
            not_known: those(self.rules, |rule| rule.known == Some(false)),
            destinations,
            has_destinations: has_destinations.into(),
            fields,
            patterns: append(&mut field_entries, bytemuck::cast_slice(&patterns)),
            pattern_count: patterns.len() as u32,
        };
        (entries, field_entries)
    }

    /// Each pattern, with the position of its rule.
    pub(super) fn payloads(&self) -> impl Iterator<Item = (usize, &Payload)> {
        let rules = self.rules.iter().enumerate();
        rules.flat_map(|(index, rule)| {
            rule.payload.iter().flatten().map(move |payload| (index, payload))
        })
    }
}

fn append(entries: &mut Vec<u64>, table: &[u64]) -> u32 {
    let start = if table.is_empty() { 0 } else { entries.len() as u32 };
    entries.extend(table);
    start
}

/// Lists of reserved networks hold 0.0.0.0, and are not meant to keep hosts from getting an address.
fn dhcp_clients(policy: &Policy) -> Class {
    let nobody = IpAddr::from(Ipv4Addr::UNSPECIFIED).into();
    match policy.listing_of(Side::Allow, nobody) {
        Some(_) => Class::Listed(Side::Allow),
        None => Class::Rules(those(&policy.rules, |rule| rule.matches_source(nobody))),
    }
}

pub(super) fn those(rules: &[Rule], test: impl Fn(&Rule) -> bool) -> RuleSet {
    rules.iter().enumerate().map(|(index, rule)| RuleSet::from(test(rule)) << index).sum()
}

fn named(rules: &[Rule], end: fn(&Rule) -> Option<End>) -> impl Iterator<Item = (Prefix, Tag)> {
    let by_rule = rules.iter().enumerate();
    by_rule.flat_map(move |(index, rule)| {
        end(rule).into_iter().flat_map(End::prefixes).map(move |prefix| (prefix, Tag::Rule(index)))
    })
}

/// `values` gives what a rule asks of a field that goes up to `most`, if it asks anything.
fn table<'a, V: IntoIterator<Item = u16>>(
    rules: &'a [Rule],
    most: u16,
    values: impl Fn(&'a Rule) -> Option<V>,
) -> FieldTable {
    let asked: Vec<_> = rules.iter().map(values).collect();
    if asked.iter().all(Option::is_none) {
        return Vec::new();
    }
    let indifferent =
        (0..).zip(&asked).map(|(index, wanted)| RuleSet::from(wanted.is_none()) << index);
    let mut table = vec![indifferent.sum(); usize::from(most) + 2];
    for (index, values) in asked.into_iter().enumerate() {
        values.into_iter().flatten().for_each(|value| table[usize::from(value) + 1] |= 1 << index);
    }
    table
}

fn spanned<S: AsRef<RangeInclusive<u16>>>(
    spans: &Option<Vec<S>>,
) -> Option<impl Iterator<Item = u16>> {
    Some(spans.as_ref()?.iter().flat_map(|span| span.as_ref().clone()))
}

fn pattern(rule: usize, payload: &Payload) -> Pattern {
    let padded = |bytes: &[u8]| {
        bytemuck::cast::<[u8; PATTERN_LENGTH], _>(std::array::from_fn(|at| {
            *bytes.get(at).unwrap_or(&0)
        }))
    };
    Pattern {
        rule: 1 << rule,
        offset: payload.offset.into(),
        length: payload.bytes.len() as u64,
        value: padded(&payload.bytes),
        mask: padded(&payload.mask),
    }
}
