//! Tells a list's layout from its contents, and hands it to that layout's reader.

use super::{
    delegation,
    entry::Entry,
    filter::{Filter, no_fields},
    geolocation, ipset, json, lines, nft, p2p, plain,
    rows::{Fault, Rows},
    table, tor,
};
use crate::problem::Problem;

type Reader = fn(&str, &mut Rows) -> Result<(), Fault>;
type Recogniser = fn(&str) -> bool;

/// Each is known by its first line. P2P leads, because its labels can start with anything.
const LAYOUTS: [(Recogniser, Reader); 7] = [
    (p2p::starts, p2p::read),
    (|line| line.starts_with('<'), refuse_web_page),
    (json::starts, json::read),
    (delegation::starts, delegation::read),
    (nft::starts, nft::read),
    (ipset::starts, ipset::read),
    (tor::starts, tor::read),
];

/// At most `room` entries. There may be none, unless there is a filter.
pub fn entries(
    name: &str,
    text: &str,
    filter: &Filter,
    room: usize,
) -> Result<Vec<Entry>, Problem> {
    let mut rows = Rows::new(filter, room);
    let read = if filter.is_empty() { read_all(text, &mut rows) } else { pick(text, &mut rows) };
    read.map_err(|fault| fault.in_file(name, text))?;
    if rows.entries.is_empty() && !filter.is_empty() {
        let Problem { cause, remedy, .. } = rows.picker.why_nothing();
        return Err(Problem::new(format!("{name}: {cause}"), remedy));
    }
    Ok(rows.entries)
}

/// What reads as a plain list is one, so that no other layout can change the meaning of such a file.
fn read_all(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let mut read = plain::read(text, rows);
    if read.is_err()
        && let Some(reader) = reader_of(text)
    {
        rows.entries.clear();
        read = reader(text, rows);
    }
    geolocation::refuse(text, &rows.entries).and(read)
}

fn pick(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    match (reader_of(text), lines::content(text).next()) {
        (Some(reader), _) => reader(text, rows),
        (None, Some((_, line))) => Err(Fault { line, problem: no_fields() }),
        (None, None) => Err(Fault::cut_short(1, "it is empty")),
    }
}

fn reader_of(text: &str) -> Option<Reader> {
    let (first, _) = lines::content(text).next()?;
    let known = LAYOUTS.into_iter().find(|(starts, _)| starts(first)).map(|(_, reader)| reader);
    known.or_else(|| table::is_one(text).then_some(table::read))
}

fn refuse_web_page(text: &str, _: &mut Rows) -> Result<(), Fault> {
    Err(Fault::new(
        lines::content(text).next().map_or(1, |(_, line)| line),
        "this is a web page or XML, and not a list",
        "check the address that it came from, and download it again",
    ))
}
