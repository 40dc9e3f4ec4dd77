//! Finds a packet's rule in constant time, however many rules there are.
//!
//! Each field of the packet looks up the set of rules that it satisfies, one bit for each. The
//! first rule in all of those sets decides. A field that the frame does not hold, such as the
//! port of a later fragment, rules nothing out.

use super::{LookupTables, ranges};
use crate::{
    layout::plan::{Classifier, RuleSet},
    opaque::opaque,
    parse::{Field, Packet},
};

/// The rules that everything but the source allows.
#[inline(always)]
pub fn rules_for(
    tables: &impl LookupTables,
    classifier: &Classifier,
    Packet { origin, flow }: &Packet,
) -> Option<RuleSet> {
    let mut rules = by_field(tables, classifier.protocols, flow.protocol)?
        & by_field(tables, classifier.source_ports, flow.source_port)?
        & by_field(tables, classifier.ports, flow.port)?;
    if classifier.without_syn != RuleSet::MAX && flow.is_syn.get() == Some(0) {
        rules &= classifier.without_syn;
    }
    if classifier.has_destinations != 0 {
        let class =
            ranges::class_of(tables, &classifier.destinations, flow.destination, origin.is_ipv6())?;
        rules &= tables.entry(class)?;
    }
    Some(rules)
}

#[inline(always)]
fn by_field(tables: &impl LookupTables, start: u32, field: Field) -> Option<RuleSet> {
    match field.get() {
        Some(value) if start != 0 => tables.entry(start.wrapping_add(value)),
        _ => Some(RuleSet::MAX),
    }
}

/// The position in the policy of the first of these rules.
#[inline(always)]
pub fn first_of(rules: RuleSet) -> Option<u32> {
    // The zeroes below the lowest bit, counted without the table that `trailing_zeros` needs.
    (rules != 0).then(|| opaque(!rules & (rules - 1)).count_ones())
}
