//! JSON documents and JSON lines: finds the addresses, however they are nested.

use serde::Deserialize;
use serde_json::{Deserializer, value::RawValue};

use super::{
    filter::Matches,
    json_object::{Object, items, string},
    lines::LineFinder,
    names::names_addresses,
    nft_json,
    rows::{Fault, Rows},
    spelling::{phrase, resembles_an_address, unreadable},
};

/// Each level is parsed anew, so this keeps the time linear.
const MAX_DEPTH: usize = 16;

/// Neither a title such as `[draft]` nor `[2001:db8::1]:443` is an array.
pub fn starts(text: &str) -> bool {
    let is_array = |rest: &str| {
        let inside = rest.split([']', '\n']).next().unwrap_or_default();
        !inside.trim_start().starts_with(char::is_alphabetic) && !resembles_an_address(inside)
    };
    text.starts_with('{') || text.strip_prefix('[').is_some_and(is_array)
}

/// Reads the value that `text` starts with, and gives its length.
pub fn read_value(text: &str, lines: &mut LineFinder, rows: &mut Rows) -> Result<usize, Fault> {
    let line = lines.line_of(text);
    let value = <&RawValue>::deserialize(&mut Deserializer::from_str(text));
    let value = value.map_err(|error| broken(line, &error))?.get();
    let top = Place { matches: rows.picker.matches([("", ""); 0]), depth: 0 };
    if (Walk { lines, rows }).value(value, &top, Role::Row)? != Found::List {
        let remedy = "check that the download worked, and that it is a list of addresses";
        return Err(Fault::new(line, "this JSON holds no address", remedy));
    }
    Ok(value.len())
}

fn broken(start: u32, error: &serde_json::Error) -> Fault {
    let line = start + error.line().saturating_sub(1) as u32;
    if error.is_eof() {
        return Fault::cut_short(start, "this JSON never ends");
    }
    let cause = format!("this is not valid JSON, at column {}", error.column());
    Fault::new(line, cause, "correct it, or download it again")
}

/// What a value has from the objects around it.
struct Place {
    matches: Matches,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// At the top, or under a key that names addresses: any text here must be one.
    Row,
    /// In an array under some other key.
    Item,
    /// Under some other key.
    Member,
}

#[derive(Clone, Copy, PartialEq)]
enum Found {
    /// Addresses, or an empty place for them.
    List,
    /// A scalar, or an object of scalars, that is no address. Among addresses it is a damaged row.
    Stray,
    /// Something else, such as a service that has only host names.
    Nothing,
}

struct Walk<'a, 'r, 'f> {
    lines: &'r mut LineFinder<'a>,
    rows: &'r mut Rows<'f>,
}

impl Walk<'_, '_, '_> {
    fn value(&mut self, value: &str, place: &Place, role: Role) -> Result<Found, Fault> {
        let line = self.lines.line_of(value);
        if place.depth > MAX_DEPTH {
            let cause = format!("this JSON is nested more than {MAX_DEPTH} deep");
            return Err(Fault::new(line, cause, "check that it is the right file"));
        }
        if value.starts_with('[') {
            return self.array(value, place, role);
        }
        if value.starts_with('{') {
            let object = Object::parse(value).map_err(|problem| Fault { line, problem })?;
            return self.object(&object, line, place, role);
        }
        match string(value).filter(|text| role == Role::Row || resembles_an_address(text)) {
            Some(text) => self.add(&text, line, &place.matches).map(|()| Found::List),
            None => Ok(Found::Stray),
        }
    }

    fn array(&mut self, array: &str, place: &Place, role: Role) -> Result<Found, Fault> {
        let place = Place { matches: place.matches.clone(), depth: place.depth + 1 };
        let role = if role == Role::Row { role } else { Role::Item };
        let mut is_list = items(array).next().is_none() && role == Role::Row;
        let mut stray = None;
        for item in items(array) {
            match self.value(item, &place, role)? {
                Found::List => is_list = true,
                Found::Stray => stray = stray.or(Some(item)),
                Found::Nothing => {}
            }
        }
        match (is_list, stray) {
            (true, Some(stray)) => {
                Err(Fault { line: self.lines.line_of(stray), problem: unreadable() })
            }
            (true, None) => Ok(Found::List),
            (false, _) => Ok(Found::Nothing),
        }
    }

    fn object(
        &mut self,
        object: &Object,
        line: u32,
        outer: &Place,
        role: Role,
    ) -> Result<Found, Fault> {
        if let Some((_, items)) = object.containers().find(|(key, _)| *key == "nftables") {
            return nft_json::read(items, self.lines, self.rows).map(|()| Found::List);
        }
        let at_line = |problem| Fault { line, problem };
        let matches = self.rows.picker.matches(object.fields()).within(&outer.matches);
        if outer.depth == 0
            && let Some(text) = object.plainly_named_entry()
        {
            return self.add(&text, line, &matches).map(|()| Found::List);
        }
        let mut own = object.named_entries().map_err(at_line)?;
        let mut is_list = false;
        for (key, value) in object.containers() {
            let role = if names_addresses(key) { Role::Row } else { Role::Member };
            // Beside a row's own address, the rest are notes about it.
            if own.is_empty() || role == Role::Row {
                let matches = self.rows.picker.matches([("key", key)]).or(&matches);
                let place = Place { matches, depth: outer.depth + 1 };
                is_list |= self.value(value, &place, role)? == Found::List;
            }
        }
        if own.is_empty() && !is_list {
            own = object.unnamed_entries(role != Role::Member).map_err(at_line)?;
        }
        own.iter().try_for_each(|text| self.add(text, line, &matches))?;
        Ok(if is_list || !own.is_empty() || (role == Role::Row && object.is_metadata()) {
            Found::List
        } else if object.containers().next().is_none() && !object.is_metadata() {
            Found::Stray
        } else {
            Found::Nothing
        })
    }

    fn add(&mut self, text: &str, line: u32, matches: &Matches) -> Result<(), Fault> {
        self.rows.add(line, matches.is_picked(), |add| phrase(text, add))
    }
}
