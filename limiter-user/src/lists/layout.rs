//! Decides a list's layout from its top, once, and hands it to that layout's reader.

use super::{
    columns::Columns,
    delegation,
    entry::Entry,
    filter::Filter,
    ipset, json, lines, maxmind, nft, p2p, plain,
    rows::{Fault, Rows},
    table::{Table, declared_delimiter},
    text, tor,
};
use crate::problem::Problem;

pub struct Contents {
    /// There may be none, as in a feed whose last entry was taken off.
    pub entries: Vec<Entry>,
    pub warnings: Vec<Problem>,
    /// It has not even a comment, as after a download that failed.
    pub is_blank: bool,
}

enum Layout<'a> {
    /// One entry a line, JSON, or both.
    Plain,
    Table(Table<'a>, Columns),
    P2p,
    Delegation,
    Nftables,
    Ipset,
    Tor,
}

/// Gives at most `room` entries. Errors call the list `name`.
pub fn read(name: &str, bytes: Vec<u8>, filter: &Filter, room: usize) -> Result<Contents, Problem> {
    let of_the_file =
        |problem: Problem| Problem::new(format!("{name}: {}", problem.cause), problem.remedy);
    let mut rows = Rows::new(filter, room);
    let mut contents = Contents { entries: Vec::new(), warnings: Vec::new(), is_blank: false };
    if maxmind::is_one(&bytes) {
        maxmind::read(&bytes, &mut rows).map_err(of_the_file)?;
    } else {
        let text = text::decode(name, bytes)?;
        let Some((first, line)) = lines::content(&text).next() else {
            return Ok(Contents { is_blank: text.trim().is_empty(), ..contents });
        };
        let layout = Layout::of(&text, first, filter).map_err(|problem| Fault { line, problem });
        let read = layout.and_then(|layout| layout.read(&text, &mut rows));
        read.map_err(|fault| fault.in_file(name, &text))?;
        contents.warnings.extend(rows.warnings.drain(..).map(|fault| fault.in_file(name, &text)));
    }
    if rows.entries.is_empty() && !filter.is_empty() {
        return Err(of_the_file(rows.picker.why_nothing()));
    }
    Ok(Contents { entries: rows.entries, ..contents })
}

impl<'a> Layout<'a> {
    /// `first` is the first line that is neither blank nor a comment.
    fn of(text: &'a str, first: &str, filter: &Filter) -> Result<Self, Problem> {
        Ok(match first {
            // P2P leads, because its labels can start with anything.
            _ if p2p::starts(text) => Self::P2p,
            _ if first.starts_with('<') => {
                let remedy = "check the address that it came from, and download it again";
                return Err(Problem::new("this is a web page or XML, and not a list", remedy));
            }
            _ if json::starts(first) => Self::Plain,
            _ if delegation::starts(first) => Self::Delegation,
            _ if nft::starts(first) => Self::Nftables,
            _ if ipset::starts(first) => Self::Ipset,
            _ if tor::starts(first) => Self::Tor,
            _ => return Self::table_or_plain(text, filter),
        })
    }

    fn table_or_plain(text: &'a str, filter: &Filter) -> Result<Self, Problem> {
        let is_declared = declared_delimiter(text).is_some();
        let Some((table, columns)) = Columns::find(text) else {
            return match is_declared {
                true => Err(Problem::new(
                    "no heading names the column of addresses",
                    "call it network, cidr or ip",
                )),
                false => Ok(Self::Plain),
            };
        };
        // Unless its fields are asked for, a geofeed is a list of prefixes with notes.
        let needs_columns = is_declared
            || table.heading_line.is_some()
            || columns.are_of_ranges()
            || !filter.is_empty();
        Ok(if needs_columns { Self::Table(table, columns) } else { Self::Plain })
    }

    fn read(self, text: &str, rows: &mut Rows) -> Result<(), Fault> {
        match self {
            Self::Plain => plain::read(text, rows),
            Self::Table(table, columns) => columns.read(&table, rows),
            Self::P2p => p2p::read(text, rows),
            Self::Delegation => delegation::read(text, rows),
            Self::Nftables => nft::read(text, rows),
            Self::Ipset => ipset::read(text, rows),
            Self::Tor => tor::read(text, rows),
        }
    }
}
