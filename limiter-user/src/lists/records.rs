//! The records of a CSV file, with their lines.

use std::io::{self, Read};

use csv::{Reader, ReaderBuilder, StringRecord};

use super::{
    lines::{LineFinder, MAX_LINE, too_long},
    rows::Fault,
};

pub struct Records<'a> {
    text: &'a str,
    delimiter: u8,
    reader: Reader<Feed<'a>>,
    record: StringRecord,
    lines: LineFinder<'a>,
}

/// Hands out a line at a time, so that comments can be passed over between two records. The crate
/// knows only one kind, and a quote in another would swallow the rows below it.
struct Feed<'a> {
    rest: &'a [u8],
    /// The bytes that the record may still take.
    room: usize,
    /// With a last line end, a quote that is left open always holds one.
    owes_a_line_end: bool,
}

impl Read for Feed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() && std::mem::take(&mut self.owes_a_line_end) {
            return (&b"\n"[..]).read(buffer);
        }
        let most = &self.rest[..self.rest.len().min(buffer.len()).min(self.room)];
        let length = most.iter().position(|byte| *byte == b'\n').map_or(most.len(), |end| end + 1);
        self.room -= length;
        self.rest.read(&mut buffer[..length])
    }
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, delimiter: u8) -> Self {
        let feed = Feed { rest: text.as_bytes(), room: 0, owes_a_line_end: true };
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(feed);
        Self { text, delimiter, reader, record: StringRecord::new(), lines: LineFinder::new(text) }
    }

    /// The line and the cells of the next record that is neither blank nor a comment.
    pub fn next(&mut self) -> Result<Option<(u32, Vec<&str>)>, Fault> {
        loop {
            let rest = self.skip_comments();
            if rest.is_empty() {
                return Ok(None);
            }
            let line = self.lines.line_of(rest);
            self.reader.get_mut().room = MAX_LINE;
            let read = self.reader.read_record(&mut self.record);
            let feed = self.reader.get_ref();
            let raw = &rest[..rest.floor_char_boundary(rest.len() - feed.rest.len())];
            if feed.room == 0 && !raw.contains('\n') {
                return Err(too_long(line));
            }
            if feed.room == 0 || read.is_err() || !is_well_quoted(&self.record, raw) {
                let remedy = "close the quote, or download the file again";
                return Err(Fault::new(line, "a quote in this row is not closed", remedy));
            }
            if self.record.iter().any(|cell| !cell.trim().is_empty()) {
                let cells = self.record.iter().map(|cell| cell.trim().trim_matches('\u{feff}'));
                return Ok(Some((line, cells.collect())));
            }
        }
    }

    /// Gives the text from the next record on.
    fn skip_comments(&mut self) -> &'a str {
        let feed = self.reader.get_mut();
        let mut rest = &self.text[self.text.len() - feed.rest.len()..];
        while rest.starts_with('\n') || is_comment(rest, self.delimiter) {
            rest = rest.split_once('\n').map_or("", |(_, below)| below);
        }
        feed.rest = rest.as_bytes();
        rest
    }
}

pub fn is_comment(line: &str, delimiter: u8) -> bool {
    let semicolon = if delimiter == b';' { "; " } else { ";" };
    let line = line.trim_start_matches([' ', '\u{feff}']);
    ["#", "//", semicolon].iter().any(|start| line.starts_with(start))
}

/// The crate forgives a stray quote, which then swallows the rows below it.
fn is_well_quoted(record: &StringRecord, raw: &str) -> bool {
    let mut of_several_lines = record.iter().filter(|cell| cell.contains('\n'));
    let rest = of_several_lines.try_fold(raw, |rest, cell| {
        Some(rest.split_once(&format!("\"{}\"", cell.replace('"', "\"\"")))?.1)
    });
    rest.is_some()
}
