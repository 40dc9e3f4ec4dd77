//! A plain list: one entry a line, with any notes. JSON may stand in place of a line.

use super::{
    filter::no_fields,
    json,
    lines::{self, LineFinder, MAX_LINE},
    rows::{Fault, Rows},
    spelling::{self, Add},
};
use crate::problem::Problem;

const DELIMITERS: [char; 3] = [',', ';', '\t'];

pub fn read(text: &str, rows: &mut Rows) -> Result<(), Fault> {
    let mut lines = LineFinder::new(text);
    let mut rest = lines::from_content(text);
    while !rest.is_empty() {
        let length = match json::starts(rest) {
            true => json::read_value(rest, &mut lines, rows)?,
            false => read_line(rest, lines.line_of(rest), rows)?,
        };
        rest = lines::from_content(&rest[length..]);
    }
    Ok(())
}

/// Reads the first line of `text`, and gives its length.
fn read_line(text: &str, line: u32, rows: &mut Rows) -> Result<usize, Fault> {
    let whole = text.split('\n').next().unwrap_or_default();
    let content = without_comment(whole);
    if content.len() > MAX_LINE {
        return Err(lines::too_long(line));
    }
    if !rows.picker.picks_all() {
        return Err(Fault { line, problem: no_fields() });
    }
    if opens_a_long_note(whole, &text[whole.len()..]) {
        let remedy = "give the columns a heading such as ip,note";
        return Err(Fault::new(line, "a quote in this row closes only on a later line", remedy));
    }
    if words(content).next().is_some() {
        rows.add(line, true, |add| read_entry(content, add))?;
    }
    Ok(whole.len())
}

/// An address, a prefix or a range, and any notes after it.
pub fn read_entry(text: &str, add: Add) -> Result<(), Problem> {
    spelling::entry(&words(text).collect::<Vec<_>>(), add)
}

pub fn without_comment(line: &str) -> &str {
    // A semicolon straight after text separates columns, as spreadsheets write them.
    let semicolon = line
        .match_indices(';')
        .map(|(at, _)| at)
        .find(|at| *at == 0 || line[..*at].ends_with([' ', '\t']));
    let start = [line.find('#'), line.find("//"), semicolon].into_iter().flatten().min();
    line[..start.unwrap_or(line.len())].trim_end()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(|letter: char| letter.is_whitespace() || DELIMITERS.contains(&letter));
    parts.map(|word| word.trim_matches('"')).filter(|word| !word.is_empty())
}

/// An address in the rest of such a note would be taken for an entry.
fn opens_a_long_note(line: &str, below: &str) -> bool {
    let ends_a_cell = |(_, after): (&str, &str)| {
        after.chars().next().is_none_or(|next| next == '\n' || DELIMITERS.contains(&next))
    };
    line.matches('"').count() % 2 == 1
        && without_comment(line).split(DELIMITERS).any(|cell| cell.starts_with('"'))
        && below.split_once('"').is_some_and(ends_a_cell)
}

#[cfg(test)]
mod tests {
    use crate::{lists::read_prefixes, problem::Problem};

    fn read(text: &str) -> Result<String, Problem> {
        let found = read_prefixes("list", text.as_bytes())?;
        Ok(found.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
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
    fn nothing_ambiguous_is_skipped_or_guessed() {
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
