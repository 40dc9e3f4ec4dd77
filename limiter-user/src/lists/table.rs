//! CSV as spreadsheets save it: any of three delimiters, and titles above the heading.

use super::{
    geolocation, lines,
    names::{ADDRESS, RANGE_START, is_named, names_addresses},
    records::Records,
    rows::{Fault, Rows},
    spelling::{Add, phrase, range, resembles_an_address, unreadable},
};
use crate::problem::Problem;

/// How many rows may stand above the first address.
pub const MOST_TITLES: usize = 20;
/// How many bytes they may take, so that trying each delimiter stays cheap.
pub const MAX_TOP: usize = 64 << 10;

pub struct Table {
    delimiter: u8,
    pub names: Vec<String>,
    /// Nothing, if the names are those that the shape of the first row implies.
    pub heading_line: Option<u32>,
    pub address_column: usize,
    /// The next column then holds the range's end.
    pub has_ranges: bool,
}

impl Table {
    pub fn find(text: &str) -> Option<Self> {
        let comments = text.len() - lines::from_content(text).len();
        let text = &text[..text.floor_char_boundary(comments + MAX_TOP)];
        let delimiters = declared_delimiter(text).map_or(b"\t;,".to_vec(), |one| vec![one]);
        let tables = delimiters.into_iter().filter_map(|delimiter| Self::split_by(text, delimiter));
        tables.max_by_key(|table| (table.heading_line, table.names.len()))
    }

    /// A title can look like a heading, so the last one above the addresses counts.
    fn split_by(text: &str, delimiter: u8) -> Option<Self> {
        let (mut records, mut table) = (Records::new(text, delimiter), None);
        for row in 0..=MOST_TITLES {
            let Ok(Some((line, cells))) = records.next() else { break };
            let mut words = cells.iter().flat_map(|cell| cell.split([' ', '\t', ';', ',']));
            if words.any(resembles_an_address) {
                let is_first = row == usize::from(declared_delimiter(text).is_some());
                let implied = geolocation::implied_names(&cells).filter(|_| is_first);
                return table.or_else(|| Self::named(implied?, delimiter, None));
            }
            table = Self::named(&cells, delimiter, Some(line)).or(table);
        }
        table
    }

    fn named(names: &[&str], delimiter: u8, heading_line: Option<u32>) -> Option<Self> {
        let find = |wanted| names.iter().position(|name| is_named(name, wanted));
        let start = find(RANGE_START).filter(|column| column + 1 < names.len());
        let address_column =
            start.or(find(ADDRESS)).or(names.iter().position(|name| names_addresses(name)))?;
        let names = names.iter().map(|name| (*name).into()).collect();
        Some(Self { delimiter, names, heading_line, address_column, has_ranges: start.is_some() })
    }

    pub fn each_row(
        &self,
        text: &str,
        mut visit: impl FnMut(u32, &[&str]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut records = Records::new(text, self.delimiter);
        let above = self.heading_line.unwrap_or(declared_delimiter(text).is_some().into());
        while let Some((line, mut cells)) = records.next()? {
            if let Some(last) = cells.last_mut() {
                *last = last.split_once(" #").map_or(*last, |(value, _comment)| value.trim_end());
            }
            if line > above {
                visit(line, &cells)?;
            }
        }
        Ok(())
    }

    fn entry(&self, cells: &[&str], add: Add) -> Result<(), Problem> {
        match (self.has_ranges, cells.get(self.address_column..).unwrap_or_default()) {
            (true, [first, last, ..]) => range(first, last, add),
            (false, [cell, ..]) => phrase(cell, add),
            _ => Err(unreadable()),
        }
    }
}

pub fn is_one(text: &str) -> bool {
    declared_delimiter(text).is_some() || Table::find(text).is_some()
}

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let table = Table::find(text).ok_or_else(|| {
        Fault::new(1, "no heading names the column of addresses", "call it network, cidr or ip")
    })?;
    let last_asked = table.names.iter().rposition(|name| rows.picker.asks_for(name));
    table.each_row(text, |line, cells| {
        // A cell too few or too many puts another value under the name that `where` asks for.
        let has_extra = cells.iter().skip(table.names.len()).any(|cell| !cell.is_empty());
        let lacks = |column| column >= cells.len() && table.heading_line.is_some();
        if last_asked.is_some_and(|column| has_extra || lacks(column)) {
            let cause = format!("this row does not have {} columns", table.names.len());
            return Err(Fault::new(
                line,
                cause,
                "complete it, and quote a cell that holds the delimiter",
            ));
        }
        let fields = table.names.iter().map(String::as_str).zip(cells);
        let matches = rows.picker.matches(fields.filter(|(name, _)| !name.is_empty()));
        rows.add(line, matches.is_picked(), |add| table.entry(cells, add))
    })
}

/// Excel's first line, `sep=;`.
pub fn declared_delimiter(text: &str) -> Option<u8> {
    let first = lines::from_content(text).trim_start_matches('"').as_bytes();
    let (key, rest) = first.split_at_checked(4)?;
    rest.first().copied().filter(|byte| {
        key.eq_ignore_ascii_case(b"sep=") && (byte.is_ascii_punctuation() || *byte == b'\t')
    })
}
