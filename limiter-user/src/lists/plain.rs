//! A plain list: one entry a line, perhaps under a heading or as a JSON object.

use serde_json::{Map, Value};

use super::{
    names::{ADDRESS, RANGE_START, is_named},
    prefix::Prefix,
    rows::{Fault, Rows},
    spelling::{Add, entry, looks_like_an_address, range, unreadable},
};
use crate::problem::Problem;

/// Splitting a line takes many times its size, and a few kilobytes of gzip can hold a huge one.
const MAX_LINE: usize = 1 << 20;

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let mut reader = LineReader::default();
    let mut lines = text.lines().zip(1..);
    lines.try_for_each(|(text, line)| rows.add(line, true, |add| reader.read(text, add)))
}

#[derive(Default)]
struct LineReader {
    has_seen_content: bool,
    heading: Option<Heading>,
}

#[derive(Clone, Copy)]
struct Heading {
    column: usize,
    starts_a_range: bool,
}

impl LineReader {
    fn read(&mut self, line: &str, add: Add) -> Result<(), Problem> {
        // Joining files leaves their byte-order marks in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        let content = if line.starts_with('{') { line } else { without_comment(line) };
        if content.is_empty() {
            return Ok(());
        }
        if content.len() > MAX_LINE {
            return Err(Problem::new("this line is longer than 1 MiB", "write one entry a line"));
        }
        if content.starts_with('{') {
            return json(content, add);
        }
        if let Some(prefix) = Prefix::parse(content) {
            self.has_seen_content = true;
            add(prefix);
            return Ok(());
        }
        let columns = columns(content);
        if columns.iter().all(|column| column.is_empty()) {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_seen_content, true)
            && let Some(heading) = Heading::of(&columns)
        {
            self.heading = Some(heading);
            return Ok(());
        }
        match self.heading {
            // The heading says what the other columns are not.
            Some(Heading { column, starts_a_range: false }) => {
                entry(&words(columns.get(column..=column).unwrap_or_default()), add)
            }
            Some(Heading { column, starts_a_range: true }) => match columns.get(column..) {
                Some([first, last, ..]) => range(first, last, add),
                _ => Err(unreadable()),
            },
            None => entry(&words(&columns), add),
        }
    }
}

impl Heading {
    fn of(columns: &[&str]) -> Option<Self> {
        if columns.iter().any(|column| column.split(' ').any(looks_like_an_address)) {
            return None;
        }
        let find = |names| columns.iter().position(|column| is_named(column, names));
        let is_range = |column: &usize| columns.len() > column + 1;
        match find(RANGE_START).filter(is_range) {
            Some(column) => Some(Self { column, starts_a_range: true }),
            None => find(ADDRESS).map(|column| Self { column, starts_a_range: false }),
        }
    }
}

fn without_comment(line: &str) -> &str {
    // A semicolon straight after text separates columns, as spreadsheets write them.
    let semicolon = line
        .match_indices(';')
        .map(|(at, _)| at)
        .find(|at| *at == 0 || line[..*at].ends_with([' ', '\t']));
    let start = [line.find('#'), line.find("//"), semicolon].into_iter().flatten().min();
    line[..start.unwrap_or(line.len())].trim_end()
}

fn columns(content: &str) -> Vec<&str> {
    content.split([',', ';', '\t']).map(|column| column.trim().trim_matches('"')).collect()
}

fn words<'a>(columns: &[&'a str]) -> Vec<&'a str> {
    columns.iter().flat_map(|column| column.split_whitespace()).collect()
}

fn json(line: &str, add: Add) -> Result<(), Problem> {
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|_| {
        Problem::new("this is not a whole JSON object", "put each object on one line")
    })?;
    let mut addresses = object.iter().filter(|(key, _)| is_named(key, ADDRESS));
    match (addresses.next(), addresses.next()) {
        (Some((_, Value::String(text))), None) => entry(&words(&[text]), add),
        (None, _) if object.get("type").is_some_and(|kind| kind == "metadata") => Ok(()),
        _ => Err(Problem::new(
            "this object does not hold exactly one address",
            "give it one key such as \"cidr\" or \"ip\"",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, Problem> {
        let (mut reader, mut found) = (LineReader::default(), Vec::new());
        text.lines()
            .try_for_each(|line| reader.read(line, &mut |prefix| found.push(prefix.to_string())))?;
        Ok(found.join(" "))
    }

    #[test]
    fn the_spellings_of_public_feeds_are_understood() {
        for text in [
            "192.0.2.0/24",
            "\u{feff}  192.0.2.77/24  ",
            "; Expires: never\n\n192.0.2.0/24 ; SBL1",
            "192.0.2.0/24;SBL1",
            "# netset\n192.0.2.0/24   # the block\n// more",
            "192.0.2.0 - 192.0.2.255",
            "192.0.2.0-192.0.2.255 , 000 , some network",
            "192.0.2.0/255.255.255.0",
            "192.0.2.0 255.255.255.0",
            "192.0.2.0\t192.0.2.255\t24\t900\tEXAMPLE-AS\tZZ\tabuse@example.com",
            "192.0.2.0;192.0.2.255;24",
            "Start\tEnd\tNetblock\n192.000.002.000\t192.000.002.255\t24",
            "start_ip,end_ip\n192.0.2.0,192.0.2.255",
            "\"first_seen\",\"dst_ip\",\"port\"\n\"2024-01-01 10:00:00\",\"192.0.2.0/24\",\"443\"\n,,",
            "IP Address\n192.0.2.0/24",
            "::ffff:192.0.2.0/120",
            "{\"cidr\":\"192.0.2.0/24\",\"sblid\":\"SBL1\"}\n{\"type\":\"metadata\",\"records\":1}",
        ] {
            assert_eq!(
                read(text).map_err(|problem| problem.cause),
                Ok("192.0.2.0/24".into()),
                "{text}"
            );
        }
    }

    #[test]
    fn an_address_may_have_a_count_a_port_or_notes() {
        for text in [
            "192.0.2.7\t9",
            "192.0.2.7:8080",
            "192.0.2.7#4#2#Scanner",
            "192.0.2.7,botnet,2024-01-01 10:00",
        ] {
            assert_eq!(read(text).unwrap(), "192.0.2.7", "{text}");
        }
    }

    #[test]
    fn a_range_covers_exactly_its_addresses() {
        assert_eq!(read("192.0.2.1-192.0.2.4").unwrap(), "192.0.2.1 192.0.2.2/31 192.0.2.4");
        assert_eq!(read("2001:db8::-2001:DB8::2").unwrap(), "2001:db8::/127 2001:db8::2");
    }

    #[test]
    fn nothing_doubtful_is_skipped_or_guessed() {
        for text in [
            "<html>",
            "192.0.2.7\nip",
            "example.com",
            "0.0.0.0 example.com 192.0.2.1",
            "192.0.2",
            "192.0.2.*",
            "010.0.2.1",
            "192.0.2.0/33",
            "192.0.2.0/0.0.0.255",
            "192.0.2.0 /24",
            "192.0.2.0 24",
            "192.0.2.1-9",
            "192.0.2.9-192.0.2.1",
            "192.0.2.1 - 2001:db8::1",
            "192.0.2.1 192.0.2.9",
            "192.0.2.1 to 192.0.2.9",
            "192.0.2.0/25, 192.0.2.128/25",
            "192.0.2.0\t192.0.2.255\t25",
            "{\"cidr\":\"192.0.2.0/24\"",
            "{\"asn\":64496}",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
