//! CSV as spreadsheets save it: any of three delimiters, and titles above the heading.
//!
//! Lists, customers and the network all come through here. Each says what its own heading looks like.

use super::{
    lines,
    records::{Records, is_comment},
    rows::Fault,
};

/// How many rows may stand above the first one of data.
const MOST_TITLES: usize = 20;
/// How many bytes they may take, so that trying each delimiter stays cheap.
const MAX_TOP: usize = 64 << 10;

const MOST_COLUMNS: usize = 1024;

pub struct Table<'a> {
    text: &'a str,
    pub delimiter: u8,
    /// Nothing, if the shape of the first row implies the columns.
    pub heading_line: Option<u32>,
    /// The cells of the heading, or else of the first row.
    pub width: usize,
}

/// What a row near the top is. `C` is what the caller makes of the columns.
pub enum TopRow<C> {
    Title,
    Heading(C),
    /// A title can look like this heading, so a later one replaces it.
    LikelyHeading(C),
    /// With the columns that it implies, should nothing stand above it.
    Data(Option<C>),
}

impl<'a> Table<'a> {
    /// Tries each delimiter. `classify` gets each row's line and cells.
    pub fn find<C>(
        text: &'a str,
        mut classify: impl FnMut(u32, &[&str]) -> TopRow<C>,
    ) -> Option<(Self, C)> {
        let delimiters = declared_delimiter(text).map_or(b"\t;,".to_vec(), |one| vec![one]);
        let found = delimiters.into_iter().filter_map(|one| Self::split(text, one, &mut classify));
        found.max_by_key(|(table, _)| (table.heading_line, table.width))
    }

    fn split<C>(
        text: &'a str,
        delimiter: u8,
        classify: &mut impl FnMut(u32, &[&str]) -> TopRow<C>,
    ) -> Option<(Self, C)> {
        let comments = text.len() - lines::from_content(text).len();
        let top = &text[..text.floor_char_boundary(comments + MAX_TOP)];
        let first_row = usize::from(declared_delimiter(text).is_some());
        let mut records = Records::new(top, delimiter);
        let mut likely = None;
        for row in 0..=MOST_TITLES {
            let Ok(Some((line, cells))) = records.next() else { break };
            if cells.len() > MOST_COLUMNS {
                break;
            }
            let cells: Vec<_> = cells.iter().map(|cell| cell.trim_matches('"')).collect();
            let table = |heading_line| Self { text, delimiter, heading_line, width: cells.len() };
            match classify(line, &cells) {
                TopRow::Title => {}
                TopRow::Heading(columns) => return Some((table(Some(line)), columns)),
                TopRow::LikelyHeading(columns) => likely = Some((table(Some(line)), columns)),
                TopRow::Data(Some(columns)) if row == first_row => {
                    return Some((table(None), columns));
                }
                TopRow::Data(_) => break,
            }
        }
        likely
    }

    /// Visits the line and the cells of each row of data.
    pub fn each_row(
        &self,
        mut visit: impl FnMut(u32, &[&str]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut records = Records::new(self.text, self.delimiter);
        let last_above = self.last_line_above();
        while let Some((line, cells)) = records.next()? {
            if line > last_above {
                visit(line, &cells)?;
            }
        }
        Ok(())
    }

    pub fn has_extra_cells(&self, cells: &[&str]) -> bool {
        cells.iter().skip(self.width).any(|cell| !cell.is_empty())
    }

    /// A spreadsheet does not quote a name such as `#1042`, whose row would be passed over.
    pub fn refuse_commented_rows(&self, is_data: impl Fn(&str) -> bool) -> Result<(), Fault> {
        let is_a_row = |text: &str| text.split(char::from(self.delimiter)).skip(1).any(&is_data);
        let mut lines = (1..).zip(self.text.lines()).skip(self.last_line_above() as usize);
        match lines.find(|(_, text)| is_comment(text, self.delimiter) && is_a_row(text)) {
            None => Ok(()),
            Some((line, _)) => Err(Fault::new(
                line,
                "this could be a comment, or a row whose name starts like one",
                "remove the row, or put the name in quotes",
            )),
        }
    }

    fn last_line_above(&self) -> u32 {
        let declaration = || declared_delimiter(self.text).and(lines::content(self.text).next());
        self.heading_line.or_else(|| Some(declaration()?.1)).unwrap_or(0)
    }
}

/// Excel's first line, `sep=;`.
pub(super) fn declared_delimiter(text: &str) -> Option<u8> {
    let first = lines::from_content(text).trim_start_matches('"').as_bytes();
    let (key, rest) = first.split_at_checked(4)?;
    rest.first().copied().filter(|byte| {
        key.eq_ignore_ascii_case(b"sep=") && (byte.is_ascii_punctuation() || *byte == b'\t')
    })
}
