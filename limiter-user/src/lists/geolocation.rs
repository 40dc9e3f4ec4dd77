//! Tells a table of where addresses are from a blocklist that has a country column.

use limiter_common::layout::key::Family;

use super::{
    entry::Entry,
    names::plain,
    rows::Fault,
    spelling::{address, resembles_an_address},
    table::Table,
};
use crate::quote::excerpt;

/// A column with one of these in its name says where a row is.
const COUNTRIES: [&str; 3] = ["country", "alpha2code", "geonameid"];
/// Databases and geofeeds have these, and a list that someone keeps does not.
const HALLMARKS: [&str; 4] = ["geonameid", "alpha2code", "continent", "postal"];
/// The other columns of DB-IP, GeoLite2 and IPinfo.
const DETAILS: [&str; 15] = [
    "region",
    "state",
    "city",
    "zip",
    "latitude",
    "longitude",
    "timezone",
    "accuracyradius",
    "isanonymousproxy",
    "issatelliteprovider",
    "isanycast",
    "joinkey",
    "asn",
    "asname",
    "asdomain",
];

/// The columns of DB-IP's files and of RFC 8805's geofeeds, which have no heading.
pub fn implied_names(cells: &[&str]) -> Option<&'static [&'static str]> {
    let is_range = |first, last| address(first).and(address(last)).is_some();
    Some(match *cells {
        [first, last, country] if is_range(first, last) && is_code(country) => {
            &["start", "end", "country"]
        }
        [first, last, _, country, _, _, _, _] if is_range(first, last) && is_code(country) => {
            &["start", "end", "continent", "country", "region", "city", "latitude", "longitude"]
        }
        [prefix, country] if resembles_an_address(prefix) && is_code(country) => {
            &["prefix", "country"]
        }
        [prefix, country, region, ..]
            if cells.len() <= 5 && resembles_an_address(prefix) && is_place(country, region) =>
        {
            &["prefix", "country", "region", "city", "postal_code"]
        }
        _ => return None,
    })
}

/// `entries` are those that were read from `text`.
pub fn refuse(text: &str, entries: &[Entry]) -> Result<(), Fault> {
    let Some(table) = Table::find(text) else { return Ok(()) };
    let Some(column) = country_column(&table, entries) else { return Ok(()) };
    let (mut first, mut has_several, mut keeps_its_shape) = (None, false, true);
    // A row that cannot be read is for the list's own reader to report.
    let _ = table.each_row(text, |line, cells| {
        if let Some(country) = cells.get(column).filter(|country| !country.is_empty()) {
            has_several |= first.get_or_insert_with(|| (line, country.to_string())).1 != *country;
        }
        keeps_its_shape &= table.heading_line.is_some() || implied_names(cells).is_some();
        Ok(())
    });
    match first.filter(|_| has_several && keeps_its_shape) {
        Some((line, _)) => {
            Err(Fault::covers_the_world(line, "geolocation", &excerpt(&table.names[column])))
        }
        None => Ok(()),
    }
}

/// Only of a table that says nothing but where its networks are, in the way that databases do.
fn country_column(table: &Table, entries: &[Entry]) -> Option<usize> {
    let names: Vec<_> = table.names.iter().map(|name| plain(name)).collect();
    let has = |name: &String, parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let addresses = table.address_column..=table.address_column + usize::from(table.has_ranges);
    let is_only_places = names.iter().enumerate().all(|(column, name)| {
        let is_of_a_place = has(name, &COUNTRIES) || has(name, &HALLMARKS) || has(name, &DETAILS);
        is_of_a_place || name.is_empty() || addresses.contains(&column)
    });
    let prefixes = || entries.iter().filter_map(Entry::prefix);
    let has_networks = || prefixes().any(|prefix| prefix != prefix.address().into());
    let ipv4_addresses = || {
        let ipv4 = prefixes().filter(|prefix| prefix.family() == Family::Ipv4);
        ipv4.map(|prefix| 1_u64 << (32 - prefix.length())).sum::<u64>()
    };
    let has_hallmark = table.has_ranges || names.iter().any(|name| has(name, &HALLMARKS));
    if !is_only_places || !(has_hallmark && has_networks() || ipv4_addresses() >= 1 << 31) {
        return None;
    }
    names.iter().position(|name| has(name, &COUNTRIES))
}

fn is_code(cell: &str) -> bool {
    cell.len() == 2 && cell.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// A geofeed's region is such as `US-CA`. Either may be left empty.
fn is_place(country: &str, region: &str) -> bool {
    let is_within = |(start, _): (&str, &str)| start.eq_ignore_ascii_case(country);
    (is_code(country) || country.is_empty())
        && (region.is_empty() || region.split_once('-').is_some_and(is_within))
}
