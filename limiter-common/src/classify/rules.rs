//! Finds a packet's rule in constant time, however many rules there are.
//!
//! Each field of the packet looks up the set of rules that it satisfies, one bit for each. The
//! first rule in all of those sets decides.

use super::{LookupTables, ranges};
use crate::{
    layout::{
        classifier::{Classifier, FieldTables, RuleSet},
        key::Family,
    },
    opaque::opaque,
    parse::{Field, Flow, Piece},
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
) -> RuleSet {
    by_protocol(tables, starts, flow, missing) & by_details(tables, starts, flow, missing)
}

/// The fields that most rules name.
#[inline(always)]
pub fn by_protocol(
    tables: &impl LookupTables,
    starts: &FieldTables,
    flow: &Flow,
    missing: Missing,
) -> RuleSet {
    by_field(tables, FieldTables::PROTOCOL, flow.protocol, missing)
        & by_field(tables, starts.source_port, flow.source_port, missing)
        & by_field(tables, starts.port, flow.port, missing)
        & by_field(tables, FieldTables::TCP_FLAGS, flow.tcp_flags, missing)
}

#[inline(always)]
fn by_details(
    tables: &impl LookupTables,
    starts: &FieldTables,
    flow: &Flow,
    missing: Missing,
) -> RuleSet {
    let known = |value: u16| Field::new(Some(value));
    let length = flow.length.min(u16::MAX.into()) as u16;
    let is_fragment = flow.piece != Piece::Whole;
    by_field(tables, starts.icmp_type, flow.icmp_type, missing)
        & by_field(tables, starts.length, known(length), missing)
        & by_field(tables, starts.ttl, known(flow.ttl.into()), missing)
        & by_field(tables, starts.dscp, known(flow.dscp.into()), missing)
        & by_field(tables, starts.is_fragment, known(is_fragment.into()), missing)
}

#[inline(always)]
pub fn by_destination(
    tables: &impl LookupTables,
    classifier: &Classifier,
    flow: &Flow,
) -> Option<RuleSet> {
    let is_ipv6 = flow.family == Family::Ipv6;
    tables.entry(ranges::class_of(tables, &classifier.destinations, flow.destination, is_ipv6)?)
}

#[inline(always)]
fn by_field(tables: &impl LookupTables, start: u32, field: Field, missing: Missing) -> RuleSet {
    match start != 0 && (missing == Missing::RulesOut || field.get().is_some()) {
        true => tables.field_entry(start.wrapping_add(field.position())),
        false => RuleSet::MAX,
    }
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
