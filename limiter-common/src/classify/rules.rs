//! Finds a packet's rule in constant time, however many rules there are.
//!
//! Each field of the packet looks up the set of rules that it satisfies, one bit for each. The
//! first rule in all of those sets decides. A field that the frame does not hold, such as the
//! port of a later fragment, rules nothing out.

use super::{LookupTables, ranges};
use crate::{
    layout::plan::{Classifier, RuleSet},
    opaque::opaque,
    parse::{Field, Flow, Packet},
};

/// The rules that the packet's protocol, ports and flags allow.
#[inline(always)]
pub fn by_flow(
    tables: &impl LookupTables,
    classifier: &Classifier,
    flow: &Flow,
) -> Option<RuleSet> {
    let mut rules = by_field(tables, classifier.protocols, flow.protocol)?
        & by_field(tables, classifier.source_ports, flow.source_port)?
        & by_field(tables, classifier.ports, flow.port)?;
    if classifier.without_syn != RuleSet::MAX && flow.is_syn() == Some(false) {
        rules &= classifier.without_syn;
    }
    Some(rules)
}

#[inline(always)]
pub fn by_destination(
    tables: &impl LookupTables,
    classifier: &Classifier,
    Packet { origin, flow }: &Packet,
) -> Option<RuleSet> {
    tables.entry(ranges::class_of(
        tables,
        &classifier.destinations,
        flow.destination,
        origin.is_ipv6(),
    )?)
}

#[inline(always)]
fn by_field(tables: &impl LookupTables, start: u32, field: Field) -> Option<RuleSet> {
    if start == 0 {
        return Some(RuleSet::MAX);
    }
    field.get().map_or(Some(RuleSet::MAX), |value| tables.entry(start.wrapping_add(value)))
}

/// The position in the policy of the first of these rules.
#[inline(always)]
pub fn first_of(rules: RuleSet) -> Option<u32> {
    if rules & 1 != 0 {
        return Some(0);
    }
    // The zeroes below the lowest bit, counted without the table that `trailing_zeros` needs.
    (rules != 0).then(|| opaque(!rules & (rules - 1)).count_ones())
}
