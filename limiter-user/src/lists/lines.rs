//! The lines of a list, and their numbers.

use super::rows::Fault;

/// Splitting a line takes many times its size, and a few kilobytes of gzip can hold a huge one.
pub const MAX_LINE: usize = 1 << 20;

pub fn too_long(line: u32) -> Fault {
    Fault::new(line, "this line is longer than 1 MiB", "check that it is the right file")
}

/// Joining files leaves their byte-order marks in the middle.
fn is_padding(letter: char) -> bool {
    letter.is_whitespace() || letter == '\u{feff}'
}

fn is_comment(line: &str) -> bool {
    line.starts_with(['#', ';']) || line.starts_with("//")
}

/// The lines that are neither blank nor a comment.
pub fn content(text: &str) -> impl Iterator<Item = (&str, u32)> {
    let lines = text.lines().map(|line| line.trim_matches(is_padding)).zip(1..);
    lines.filter(|(line, _)| !line.is_empty() && !is_comment(line))
}

/// `text` from where its content starts.
pub fn from_content(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(is_padding);
        if !is_comment(text) {
            return text;
        }
        text = text.trim_start_matches(|letter| letter != '\n');
    }
}

/// Finds the line of a slice of a text. It counts on from the last one, so time stays linear.
pub struct LineFinder<'a> {
    text: &'a str,
    offset: usize,
    line: u32,
}

impl<'a> LineFinder<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1 }
    }

    pub fn line_of(&mut self, slice: &str) -> u32 {
        let offset = slice.as_ptr().addr().saturating_sub(self.text.as_ptr().addr());
        let between = self.text.as_bytes().get(offset.min(self.offset)..offset.max(self.offset));
        let Some(between) = between else { return self.line };
        let breaks = between.iter().filter(|byte| **byte == b'\n').count() as u32;
        self.line = if offset < self.offset { self.line - breaks } else { self.line + breaks };
        self.offset = offset;
        self.line
    }
}
