//! A table as a list: which of its columns hold the addresses, and what they give.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{
    geolocation::{self, OneCountry},
    names::{ADDRESS, RANGE_START, is_named, is_same_name, names_addresses, plain as plain_name},
    plain,
    rows::{Fault, Rows},
    spelling::{Add, between, range, resembles_an_address, unreadable},
    table::{Table, TopRow},
};
use crate::{problem::Problem, quote::excerpt};

/// How a cell says that a row has no address of that family, without its punctuation.
const NO_ADDRESS: &[&str] = &["", "n/a", "none"];

/// Columns that say how far a network goes, and their values for a single address.
const EXTENTS: &[&str] =
    &["mask", "netmask", "subnetmask", "masklen", "prefixlen", "prefixlength", "lastip", "endip"];
const ONE_ADDRESS: &[&str] = &["", "32", "128", "255.255.255.255"];

pub struct Columns {
    names: Vec<String>,
    addresses: Addresses,
    extent: Option<usize>,
    /// In a layout that is known to cover the world.
    country: Option<usize>,
}

enum Addresses {
    In(Vec<usize>),
    /// From this column to the next.
    Range(usize),
}

impl Columns {
    /// Nothing, if the text is no table of addresses.
    pub fn find(text: &str) -> Option<(Table<'_>, Self)> {
        Table::find(text, |_, cells| {
            let implied = geolocation::implied_names(cells);
            let mut words = cells.iter().flat_map(|cell| cell.split([' ', '\t', ';', ',']));
            if implied.is_some() || words.any(resembles_an_address) {
                return TopRow::Data(implied.and_then(Self::named));
            }
            Self::named(cells).map_or(TopRow::Title, TopRow::LikelyHeading)
        })
    }

    pub fn are_of_ranges(&self) -> bool {
        matches!(self.addresses, Addresses::Range(_))
    }

    fn named(names: &[&str]) -> Option<Self> {
        let start = names.iter().position(|name| is_named(name, RANGE_START));
        let addresses = match start.filter(|column| column + 1 < names.len()) {
            Some(column) => Addresses::Range(column),
            None => Addresses::In(address_columns(names)?),
        };
        let extent = names.iter().position(|name| is_named(name, EXTENTS));
        let country = geolocation::country_column(names);
        Some(Self {
            names: names.iter().map(|name| (*name).into()).collect(),
            addresses,
            extent,
            country,
        })
    }

    pub fn read(&self, table: &Table, rows: &mut Rows) -> Result<(), Fault> {
        rows.warnings.extend(table.heading_line.and_then(|line| self.unread_column(line)));
        let last_asked = self.names.iter().rposition(|name| rows.picker.asks_for(name));
        let mut only_country = OneCountry::default();
        table.each_row(|line, cells| {
            // Where semicolons divide the columns, such a comment looks like an empty first cell.
            let has_an_address = || cells.iter().any(|cell| resembles_an_address(cell));
            if table.delimiter == b';' && matches!(cells, ["", _]) && !has_an_address() {
                return Ok(());
            }
            let cells = values(cells);
            self.check_width(table, &cells, last_asked)
                .map_err(|problem| Fault { line, problem })?;
            if let Some(column) = self.country.filter(|_| rows.picker.picks_all()) {
                only_country.check(line, &self.names[column], cells.get(column).copied())?;
            }
            let fields = self.names.iter().map(String::as_str).zip(&cells);
            let matches = rows.picker.matches(fields.filter(|(name, _)| !name.is_empty()));
            rows.add(line, matches.is_picked(), |add| self.entries(&cells, add))
        })
    }

    fn entries(&self, cells: &[&str], add: Add) -> Result<(), Problem> {
        let cell = |column: usize| cells.get(column).copied().unwrap_or_default();
        match &self.addresses {
            Addresses::Range(column) => {
                let first = cell(*column);
                let last = cell(column + 1);
                match numbered_range(first, last).filter(|_| self.country.is_some()) {
                    Some([first, last]) => between(first, last, add),
                    None => range(first, plain::without_comment(last), add),
                }
            }
            Addresses::In(columns) => {
                let texts = columns.iter().map_while(|column| cells.get(*column));
                let texts = texts.map(|text| plain::without_comment(text));
                let is_none = |text: &str| NO_ADDRESS.iter().any(|none| is_same_name(text, none));
                let mut texts = texts.filter(|text| !is_none(text)).peekable();
                let is_lone = !texts.peek().ok_or_else(unreadable)?.contains(['/', '-']);
                if let Some(column) =
                    self.extent.filter(|column| is_lone && !ONE_ADDRESS.contains(&cell(*column)))
                {
                    return Err(Problem::new(
                        format!(
                            "the column {:?} may make a network of this address",
                            excerpt(&self.names[column])
                        ),
                        "write the two as one prefix, or head them start and end, or rename that column",
                    ));
                }
                texts.try_for_each(|text| plain::read_entry(text, add))
            }
        }
    }

    /// A cell too few or too many puts another value under a name that matters.
    fn check_width(
        &self,
        table: &Table,
        cells: &[&str],
        last_asked: Option<usize>,
    ) -> Result<(), Problem> {
        let has_extra = table.heading_line.is_some() && table.has_extra_cells(cells);
        let lacks = |column| column >= cells.len() && table.heading_line.is_some();
        let last_used = match &self.addresses {
            Addresses::In(columns) => columns.last().copied().unwrap_or(0),
            Addresses::Range(column) => column + 1,
        };
        let is_commented = |cell: &str| plain::without_comment(cell) != cell;
        let mut pairs = cells.windows(2).skip(last_used).take_while(|pair| !is_commented(pair[0]));
        let may_be_shifted = has_extra && pairs.any(|pair| resembles_an_address(pair[1]));
        if may_be_shifted || last_asked.is_some_and(|column| has_extra || lacks(column)) {
            return Err(Problem::new(
                format!("this row does not have {} columns", table.width),
                "complete it, and quote a cell that holds the delimiter",
            ));
        }
        Ok(())
    }

    /// Such as the network that an address is in, or its victim.
    fn unread_column(&self, line: u32) -> Option<Fault> {
        let Addresses::In(columns) = &self.addresses else { return None };
        let mut others = self.names.iter().enumerate().filter(|(at, _)| !columns.contains(at));
        let (_, other) = others.find(|(_, name)| names_addresses(name))?;
        let read = excerpt(&self.names[columns[0]]);
        let other = excerpt(other);
        Some(Fault::new(
            line,
            format!("the column {read:?} is read, and {other:?} is taken for a note"),
            "to read both, give them the same heading",
        ))
    }
}

/// The first that names addresses, any of the same name, and that of the other family.
fn address_columns(names: &[&str]) -> Option<Vec<usize>> {
    let first = names.iter().position(|name| is_named(name, ADDRESS));
    let first = first.or(names.iter().position(|name| names_addresses(name)))?;
    let chosen = plain_name(names[first]);
    let other_family = if chosen.contains("v6") { "ipv4" } else { "ipv6" };
    let without_family = |name: &str| name.replace("v4", "").replace("v6", "");
    let is_partner = |name: &str| {
        let name = plain_name(name);
        without_family(&name) == without_family(&chosen) || name.starts_with(other_family)
    };
    let is_read = |at: &usize| names_addresses(names[*at]) && is_partner(names[*at]);
    Some((0..names.len()).filter(is_read).collect())
}

/// Without quotes that follow a space, which CSV leaves in, and without a comment at the end.
fn values<'a>(cells: &[&'a str]) -> Vec<&'a str> {
    let mut values: Vec<_> = cells.iter().map(|cell| cell.trim_matches('"')).collect();
    if let Some(last) = values.last_mut() {
        *last = last.split_once(" #").map_or(*last, |(value, _comment)| value.trim_end());
    }
    values
}

/// IP2Location writes addresses as numbers. Its file of both families has IPv4 in ::ffff:0:0/96.
fn numbered_range(first: &str, last: &str) -> Option<[IpAddr; 2]> {
    let numbers: [u128; 2] = [first.parse().ok()?, last.parse().ok()?];
    if let [Ok(first), Ok(last)] = numbers.map(u32::try_from) {
        return Some([first, last].map(|number| Ipv4Addr::from(number).into()));
    }
    let ends = numbers.map(Ipv6Addr::from);
    Some(match ends.map(|end| end.to_ipv4_mapped()) {
        [Some(first), Some(last)] => [first.into(), last.into()],
        _ => ends.map(IpAddr::from),
    })
}
