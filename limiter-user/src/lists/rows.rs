//! Where the reader of each layout puts what it finds.

use super::{
    entry::{Entry, MAX_ENTRIES},
    filter::{Filter, Picker},
    spelling::Add,
};
use crate::{problem::Problem, quote::excerpt};

/// A problem, and the line that it is on.
pub struct Fault {
    pub line: u32,
    pub problem: Problem,
}

impl Fault {
    pub fn new(line: u32, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { line, problem: Problem::new(cause, remedy) }
    }

    /// With the file's name, and the line quoted.
    pub fn in_file(self, name: &str, text: &str) -> Problem {
        let Self { line, problem } = self;
        let shown = excerpt(text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default());
        Problem::new(format!("{name}:{line}: {}\n  | {shown}", problem.cause), problem.remedy)
    }

    pub fn cut_short(line: u32, sign: &str) -> Self {
        Self::new(line, format!("the file is cut short: {sign}"), "download it again")
    }
}

pub struct Rows<'a> {
    pub picker: Picker<'a>,
    pub entries: Vec<Entry>,
    pub warnings: Vec<Fault>,
    room: usize,
}

impl<'a> Rows<'a> {
    pub fn new(filter: &'a Filter, room: usize) -> Self {
        Self { picker: Picker::new(filter), entries: Vec::new(), warnings: Vec::new(), room }
    }

    /// A row that is not picked is read all the same, as damage there casts doubt on the rest.
    pub fn add(
        &mut self,
        line: u32,
        is_picked: bool,
        read: impl FnOnce(Add) -> Result<(), Problem>,
    ) -> Result<(), Fault> {
        let read = read(&mut |prefix| {
            if is_picked && self.entries.len() <= self.room {
                self.entries.push(Entry::new(prefix, line));
            }
        });
        if self.entries.len() > self.room {
            let cause = format!("the lists hold more than {MAX_ENTRIES} prefixes");
            return Err(Fault::new(line, cause, "merge or shorten them"));
        }
        read.map_err(|problem| Fault { line, problem })
    }
}
