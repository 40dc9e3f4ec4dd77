//! Finds the customer that an address belongs to.
//!
//! A provider's addresses lie close together, where a directory on their top bits would not tell
//! them apart. But they have few prefix lengths, so each length is one probe of a hash table.

use super::LookupTables;
use crate::layout::{
    customers::{CustomerTables, MAX_PROBES, Node, PrefixTable, Subscription},
    key::Address,
};

/// One for each length from /0 to /128.
pub const MAX_MASKS: u32 = 129;

/// Looks among the prefixes of one length.
#[inline(always)]
pub fn probe(
    tables: &impl LookupTables,
    table: &PrefixTable,
    mask: u32,
    (address, is_ipv6): (Address, bool),
    secret: u64,
) -> Option<Subscription> {
    let mask = table.masks.wrapping_add(2 * mask);
    let high = address.high & tables.entry(mask)?;
    let low = if is_ipv6 { address.low & tables.entry(mask.wrapping_add(1))? } else { 0 };
    let stride = if is_ipv6 { PrefixTable::IPV6_ENTRIES } else { PrefixTable::IPV4_ENTRIES };
    let mut place = table.places.wrapping_add(table.home(Address { high, low }, secret) * stride);
    for _ in 0..MAX_PROBES {
        let label = Some(tables.entry(place)?).filter(|label| *label != 0)?;
        let word = |offset| tables.entry(place.wrapping_add(offset));
        if (label ^ high) >> 32 == 0 && (!is_ipv6 || (word(2)? == high && word(3)? == low)) {
            return Some(Subscription::with_terms(label as u32, word(1)?));
        }
        place = place.wrapping_add(stride);
    }
    None
}

/// The node that has so many `above` it, on the way from the top to this account's customer.
#[inline(always)]
pub fn node_above(
    tables: &impl LookupTables,
    places: &CustomerTables,
    account: u32,
    above: u32,
) -> Option<Node> {
    let customer = account.checked_sub(1)? / 2;
    let parent = tables.entry(places.parents.wrapping_add(customer / 4))? >> (16 * (customer % 4));
    let start_of = |number: u16| places.nodes.wrapping_add(u32::from(number) * Node::ENTRIES);
    let path = tables.entry(start_of(parent as u16).wrapping_add(2 + above / 4 % 2))?;
    let number = Some((path >> (16 * (above % 4))) as u16).filter(|number| *number != 0)?;
    let start = start_of(number);
    Some(Node {
        number: number.into(),
        pace: tables.entry(start)?,
        tag: tables.entry(start.wrapping_add(1))?,
    })
}
