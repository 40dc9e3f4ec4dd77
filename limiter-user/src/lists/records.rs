//! The records of a CSV file, with their lines.

use std::io::{Chain, Read, Take};

use csv::{Reader, ReaderBuilder, StringRecord};

use super::{
    lines::{LineFinder, MAX_LINE, too_long},
    rows::Fault,
};

pub struct Records<'a> {
    text: &'a str,
    delimiter: u8,
    reader: Reader<Take<Chain<&'a [u8], &'static [u8]>>>,
    record: StringRecord,
    lines: LineFinder<'a>,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, delimiter: u8) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true).comment(Some(b'#'));
        // With a last line end, a quote that is left open always holds one.
        let reader = builder.from_reader(text.as_bytes().chain(&b"\n"[..]).take(0));
        let record = StringRecord::new();
        let lines = LineFinder::new(text);
        Self { text, delimiter, reader, record, lines }
    }

    /// The line and the cells of the next record that is neither blank nor a comment.
    pub fn next(&mut self) -> Result<Option<(u32, Vec<&str>)>, Fault> {
        loop {
            let start = self.offset();
            self.reader.get_mut().set_limit(MAX_LINE as u64);
            let read = self.reader.read_record(&mut self.record);
            let mut raw = self.text.get(start..self.offset()).unwrap_or_default();
            while raw.starts_with(['\n', '#']) {
                raw = raw.split_at(raw.find('\n').map_or(raw.len(), |end| end + 1)).1;
            }
            let line = self.lines.line_of(raw);
            let is_too_long = self.reader.get_ref().limit() == 0;
            if is_too_long && !raw.contains('\n') {
                return Err(too_long(line));
            }
            if read.as_ref().is_ok_and(|has_more| !has_more) {
                return Ok(None);
            }
            if is_too_long || read.is_err() || !is_well_quoted(&self.record, raw) {
                let remedy = "close the quote, or download the file again";
                return Err(Fault::new(line, "a quote in this row is not closed", remedy));
            }
            if !is_comment(raw, self.delimiter)
                && self.record.iter().any(|cell| !cell.trim().is_empty())
            {
                let cells = self.record.iter().map(|cell| cell.trim().trim_matches('\u{feff}'));
                return Ok(Some((line, cells.collect())));
            }
        }
    }

    fn offset(&self) -> usize {
        (self.reader.position().byte() as usize).min(self.text.len())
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
