//! The layouts of the published geolocation tables.

use super::{
    names::{RANGE_START, plain},
    rows::Fault,
    spelling::{address, resembles_an_address},
};
use crate::{problem::Problem, quote::excerpt};

const DB_IP: &[&str] = &["start", "end", "country"];
const DB_IP_CITY: &[&str] =
    &["start", "end", "continent", "country", "region", "city", "latitude", "longitude"];
const IP2LOCATION: &[&str] = &["start", "end", "country", "country_name", "region", "city"];
/// RFC 8805. Each provider publishes its own, so one does not cover the world.
const GEOFEED: &[&str] = &["prefix", "country", "region", "city", "postal_code"];

/// How the headings of the tables that cover the world begin, and the column that says where a row is.
const WORLDWIDE: [(&[&str], usize); 11] = [
    // DB-IP's cities.
    (&["start", "end", "continent", "country"], 3),
    // IP2Location.
    (&["start", "end", "country", "countryname", "region"], 2),
    (&["start", "end", "countrycode", "countryname"], 2),
    // IPinfo.
    (&["start", "end", "country", "countryname", "continent"], 2),
    (&["start", "end", "joinkey", "city", "region", "country"], 5),
    (&["start", "end", "city", "region", "country"], 4),
    (&["start", "end", "asn", "name", "domain"], 2),
    (&["network", "country", "countrycode", "continent"], 2),
    (&["network", "city", "region", "regioncode", "country", "countrycode"], 5),
    // GeoLite2.
    (&["network", "geonameid"], 1),
    (&["network", "autonomoussystemnumber"], 1),
];

/// The columns of a table that has no heading, from its first row.
pub fn implied_names(cells: &[&str]) -> Option<&'static [&'static str]> {
    let is_range = |first, last| address(first).and(address(last)).is_some();
    let is_number = |cell: &str| cell.parse::<u128>().is_ok();
    Some(match *cells {
        [first, last, country] if is_range(first, last) && is_code(country) => DB_IP,
        [first, last, _, country, _, _, _, _] if is_range(first, last) && is_code(country) => {
            DB_IP_CITY
        }
        [first, last, country, _, ..]
            if is_number(first) && is_number(last) && (is_code(country) || country == "-") =>
        {
            IP2LOCATION
        }
        [prefix, country, ..]
            if cells.len() <= GEOFEED.len()
                && resembles_an_address(prefix)
                && (is_code(country) || country.is_empty()) =>
        {
            GEOFEED
        }
        _ => return None,
    })
}

/// Nothing, unless the layout is known to cover the world.
pub fn country_column(names: &[&str]) -> Option<usize> {
    let names: Vec<_> = names.iter().map(|name| plain(name)).collect();
    let mut names: Vec<_> = names.iter().map(String::as_str).collect();
    if names.first().is_some_and(|first| RANGE_START.contains(first)) && names.len() > 2 {
        names[..2].copy_from_slice(&["start", "end"]);
    }
    if names == DB_IP {
        return Some(2);
    }
    WORLDWIDE.into_iter().find(|(start, _)| names.starts_with(start)).map(|(_, column)| column)
}

/// Lets through what somebody has already cut down to one country.
#[derive(Default)]
pub struct OneCountry(Option<String>);

impl OneCountry {
    pub fn check(&mut self, line: u32, field: &str, country: Option<&str>) -> Result<(), Fault> {
        let Some(country) = country.filter(|country| !country.is_empty()) else { return Ok(()) };
        match self.0.get_or_insert_with(|| country.into()) == country {
            true => Ok(()),
            false => Err(Fault { line, problem: covers_the_world("geolocation", &excerpt(field)) }),
        }
    }
}

/// `kind` is of the file, and `field` says where a row is.
pub fn covers_the_world(kind: &str, field: &str) -> Problem {
    Problem::new(
        format!("this is a {kind} file, and all of it would cover the world"),
        format!(
            "pick rows in the policy, as in {{ file = \"...\", where = {{ {field} = \"...\" }} }}"
        ),
    )
}

fn is_code(cell: &str) -> bool {
    cell.len() == 2 && cell.bytes().all(|byte| byte.is_ascii_alphabetic())
}
