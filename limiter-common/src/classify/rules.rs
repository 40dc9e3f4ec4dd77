//! Finds a packet's rule in constant time, however many rules there are.
//!
//! Each field of the packet looks up the set of rules that it satisfies, one bit for each. The
//! first rule in all of those sets decides.

use super::{LookupTables, ranges};
use crate::{
    layout::classifier::{Classifier, FieldTables, RuleSet},
    opaque::opaque,
    parse::{Field, Flow, Packet, Piece},
};

/// What to make of a field that the packet lacks, as a later fragment lacks a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    RulesOut,
    MightFit,
}

/// The rules that the packet's headers allow, apart from its addresses.
#[inline(always)]
pub fn by_flow(
    tables: &impl LookupTables,
    starts: &FieldTables,
    flow: &Flow,
    missing: Missing,
) -> Option<RuleSet> {
    let known = |value: u16| Field::new(Some(value));
    Some(
        by_field(tables, missing, starts.protocol, flow.protocol)?
            & by_field(tables, missing, starts.source_port, flow.source_port)?
            & by_field(tables, missing, starts.port, flow.port)?
            & by_field(tables, missing, starts.tcp_flags, flow.tcp_flags)?
            & by_field(tables, missing, starts.icmp_type, flow.icmp_type)?
            & by_field(
                tables,
                missing,
                starts.length,
                known(flow.length.min(u16::MAX.into()) as u16),
            )?
            & by_field(tables, missing, starts.ttl, known(flow.ttl.into()))?
            & by_field(tables, missing, starts.dscp, known(flow.dscp.into()))?
            & by_field(
                tables,
                missing,
                starts.is_fragment,
                known((flow.piece != Piece::Whole).into()),
            )?,
    )
}

#[inline(always)]
pub fn by_destination(
    tables: &impl LookupTables,
    classifier: &Classifier,
    Packet { origin, flow, .. }: &Packet,
) -> Option<RuleSet> {
    tables.entry(ranges::class_of(
        tables,
        &classifier.destinations,
        flow.destination,
        origin.is_ipv6(),
    )?)
}

#[inline(always)]
fn by_field(
    tables: &impl LookupTables,
    missing: Missing,
    start: u32,
    field: Field,
) -> Option<RuleSet> {
    if start == 0 || (missing == Missing::MightFit && field.get().is_none()) {
        return Some(RuleSet::MAX);
    }
    tables.entry(start.wrapping_add(field.position()))
}

/// The rules that stand before the first of these, which is all of them if there is none.
#[inline(always)]
pub fn before(rules: RuleSet) -> RuleSet {
    !rules & rules.wrapping_sub(1)
}

/// The position in the policy of the first of these rules.
#[inline(always)]
pub fn first_of(rules: RuleSet) -> Option<u32> {
    if rules & 1 != 0 {
        return Some(0);
    }
    // The zeroes below the lowest bit, counted without the table that `trailing_zeros` needs.
    (rules != 0).then(|| opaque(before(rules)).count_ones())
}
