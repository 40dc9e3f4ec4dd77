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
) -> Option<RuleSet> {
    Some(by_protocol(tables, starts, flow, missing)? & by_details(tables, starts, flow, missing)?)
}

/// The fields that most rules name.
#[inline(always)]
pub fn by_protocol(
    tables: &impl LookupTables,
    starts: &FieldTables,
    flow: &Flow,
    missing: Missing,
) -> Option<RuleSet> {
    let mut rules = RuleSet::MAX;
    narrow(&mut rules, tables, missing, starts.protocol, flow.protocol)?;
    narrow(&mut rules, tables, missing, starts.source_port, flow.source_port)?;
    narrow(&mut rules, tables, missing, starts.port, flow.port)?;
    narrow(&mut rules, tables, missing, starts.tcp_flags, flow.tcp_flags)?;
    Some(rules)
}

#[inline(always)]
pub fn by_details(
    tables: &impl LookupTables,
    starts: &FieldTables,
    flow: &Flow,
    missing: Missing,
) -> Option<RuleSet> {
    let (mut rules, known) = (RuleSet::MAX, |value: u16| Field::new(Some(value)));
    let length = flow.length.min(u16::MAX.into()) as u16;
    narrow(&mut rules, tables, missing, starts.icmp_type, flow.icmp_type)?;
    narrow(&mut rules, tables, missing, starts.length, known(length))?;
    narrow(&mut rules, tables, missing, starts.ttl, known(flow.ttl.into()))?;
    narrow(&mut rules, tables, missing, starts.dscp, known(flow.dscp.into()))?;
    let is_fragment = flow.piece != Piece::Whole;
    narrow(&mut rules, tables, missing, starts.is_fragment, known(is_fragment.into()))?;
    Some(rules)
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
fn narrow(
    rules: &mut RuleSet,
    tables: &impl LookupTables,
    missing: Missing,
    start: u32,
    field: Field,
) -> Option<()> {
    if start != 0 && (missing == Missing::RulesOut || field.get().is_some()) {
        *rules &= tables.entry(start.wrapping_add(field.position()))?;
    }
    Some(())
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
