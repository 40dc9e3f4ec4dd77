//! The registries' delegation files: `ripencc|NL|ipv4|192.0.2.0|256|20100101|allocated`.

use std::net::Ipv4Addr;

use super::{
    geolocation::covers_the_world,
    lines,
    prefix::Prefix,
    rows::{Fault, Rows},
    spelling::{Add, between},
};
use crate::problem::Problem;

/// The last is only in the extended files.
const FIELDS: [&str; 8] = ["registry", "country", "type", "start", "value", "date", "status", "id"];

enum Line<'a> {
    Header { records: u32 },
    Summary,
    Record { kind: &'a str, start: &'a str, size: &'a str },
}

impl<'a> Line<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        match cells(text).take(FIELDS.len()).collect::<Vec<_>>()[..] {
            [_, _, _, _, _, "summary", ..] => Some(Self::Summary),
            [_, _, kind @ ("asn" | "ipv4" | "ipv6"), start, size, _, status, ..] => {
                (!status.is_empty()).then_some(Self::Record { kind, start, size })
            }
            [version, _, _, records, _, _, _] if version.parse::<f32>().is_ok() => {
                Some(Self::Header { records: records.parse().ok()? })
            }
            _ => None,
        }
    }
}

pub fn starts(line: &str) -> bool {
    Line::parse(line).is_some()
}

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let mut header = 1;
    let mut missing = 0_u32;
    for (text, line) in lines::content(text) {
        if rows.picker.picks_all() {
            return Err(Fault { line, problem: covers_the_world("delegation", "country") });
        }
        match Line::parse(text).ok_or_else(|| Fault { line, problem: damaged() })? {
            // Several registries' files may have been joined, and each must be whole.
            Line::Header { .. } if missing > 0 => break,
            Line::Header { records } => (header, missing) = (line, records),
            Line::Summary => {}
            Line::Record { kind, start, size } => {
                missing = missing.saturating_sub(1);
                if kind != "asn" {
                    let matches = rows.picker.matches(FIELDS.into_iter().zip(cells(text)));
                    rows.add(line, matches.is_picked(), |add| block(kind, start, size, add))?;
                }
            }
        }
    }
    match missing {
        0 => Ok(()),
        _ => Err(Fault::cut_short(
            header,
            &format!("it lacks {missing} of the records counted here"),
        )),
    }
}

fn cells(text: &str) -> impl Iterator<Item = &str> {
    text.split('|').map(str::trim)
}

/// IPv6 has a prefix length. IPv4 has a count of addresses, which need not be a power of two.
fn block(kind: &str, start: &str, size: &str, add: Add) -> Result<(), Problem> {
    if kind == "ipv6" {
        let prefix = || Prefix::new(std::net::IpAddr::V6(start.parse().ok()?), size.parse().ok()?);
        return prefix().map(add).ok_or_else(damaged);
    }
    let ends = || {
        let first: Ipv4Addr = start.parse().ok()?;
        let last = first.to_bits().checked_add(size.parse::<u32>().ok()?.checked_sub(1)?)?;
        Some((first, Ipv4Addr::from(last)))
    };
    let (first, last) = ends().ok_or_else(damaged)?;
    between(first.into(), last.into(), add)
}

fn damaged() -> Problem {
    Problem::new("this is not a whole record of a delegation file", "download the file again")
}
