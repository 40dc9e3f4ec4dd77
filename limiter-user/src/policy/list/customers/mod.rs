//! Reads a customers file: a CSV table of name, addresses, down and up.

mod heading;

use foldhash::HashMap;
use limiter_common::layout::customers::MAX_CUSTOMERS;

use self::heading::{Heading, RateColumn};
use super::{
    Entry, Filter,
    records::Records,
    rows::{Fault, Rows},
    spelling::{self, looks_like_an_address},
};
use crate::{
    policy::{
        Prefix, Rate, Unit,
        customers::{Customers, Row},
    },
    problem::Problem,
};

const LONGEST_NAME: usize = 200;

/// In bytes a second. Below it, a few packets' debt would not fit in a bucket.
const SLOWEST_PLAN: f64 = 1000.0;

/// The rows, and at most `room` entries.
pub fn read(text: &str, room: usize) -> Result<(Customers, Vec<Entry>), Fault> {
    let (heading, no_filter) = (Heading::find(text)?, Filter::default());
    refuse_doubtful_comments(text, &heading)?;
    let mut reader = Reader {
        customers: Customers::default(),
        addresses: Rows::new(&no_filter, room),
        spellings: HashMap::default(),
    };
    let mut records = Records::new(text, heading.delimiter).keeping_quotes();
    while let Some((line, cells)) = records.next()? {
        if line > heading.line {
            reader.add(&heading, line, &cells)?;
        }
    }
    refuse_repeated_names(&reader.customers)?;
    let entries = without_overlaps(reader.addresses.entries, &reader.customers)?;
    Ok((reader.customers, entries))
}

struct Reader<'a> {
    customers: Customers,
    addresses: Rows<'a>,
    /// The position of each rate among the customers' own.
    spellings: HashMap<String, u32>,
}

impl Reader<'_> {
    fn add(&mut self, heading: &Heading, line: u32, cells: &[&str]) -> Result<(), Fault> {
        if self.customers.rows.len() == MAX_CUSTOMERS {
            let cause = format!("there are more than {MAX_CUSTOMERS} customers");
            return Err(Fault::new(line, cause, "divide them among several interfaces"));
        }
        if cells.iter().skip(heading.width).any(|cell| !cell.is_empty()) {
            return Err(Fault::new(
                line,
                format!("this row has more than {} columns", heading.width),
                "put spaces between addresses, and quote a cell that holds the delimiter",
            ));
        }
        let cell = |position: usize| cells.get(position).copied().unwrap_or_default();
        let name = checked_name(cell(heading.name)).map_err(|problem| Fault { line, problem })?;
        if let Some((_, label)) = heading.doubtful.iter().find(|(at, _)| has_an_address(cell(*at)))
        {
            return Err(Fault::new(
                line,
                format!(
                    "the column {label:?} has an address, which may or may not be the customer's"
                ),
                "head that column \"addresses\" to use it, or \"notes\" to leave it out",
            ));
        }
        let before = self.addresses.entries.len();
        for column in &heading.addresses {
            self.addresses.add(line, true, |add| read_addresses(cell(*column), add))?;
        }
        if self.addresses.entries.len() == before {
            let remedy = "give it one, or remove its row";
            return Err(Fault::new(line, format!("{name:?} has no address"), remedy));
        }
        let mut rate = |column: &RateColumn, what| {
            refuse_doubtful_point(cell(column.position), heading)
                .and_then(|()| self.rate(cell(column.position), column, what))
                .map_err(|problem| Fault { line, problem })
        };
        let (down, up) = (rate(&heading.down, "down")?, rate(&heading.up, "up")?);
        self.customers.rows.push(Row { name, line, rates: [up, down] });
        Ok(())
    }

    fn rate(&mut self, cell: &str, column: &RateColumn, what: &str) -> Result<u32, Problem> {
        let is_bare = cell.ends_with(|last: char| last.is_ascii_digit());
        let text = if is_bare { format!("{cell} {}", column.unit) } else { cell.into() };
        if let Some(position) = self.spellings.get(&text) {
            return Ok(*position);
        }
        let position = self.customers.rates.len() as u32;
        self.customers.rates.push(checked_rate(text.trim(), what)?);
        self.spellings.insert(text, position);
        Ok(position)
    }
}

fn checked_name(cell: &str) -> Result<String, Problem> {
    let name = cell.split_whitespace().collect::<Vec<_>>().join(" ");
    // Those that reorder text could disguise the figures beside a name.
    let is_unsafe = |letter: char| {
        letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if name.contains('\u{fffd}') {
        return Err(Problem::new("this name is not in UTF-8", "save the file as \"CSV UTF-8\""));
    }
    if name.is_empty() || name.chars().count() > LONGEST_NAME || name.contains(is_unsafe) {
        let remedy =
            format!("give each customer a name of 1 to {LONGEST_NAME} printable characters");
        return Err(Problem::new("this row has no usable name", remedy));
    }
    Ok(name)
}

fn words(cell: &str) -> impl Iterator<Item = &str> {
    let is_separator = |letter: char| letter.is_whitespace() || ",;|\"".contains(letter);
    cell.split(is_separator).filter(|word| !word.is_empty())
}

fn has_an_address(cell: &str) -> bool {
    words(cell).any(looks_like_an_address)
}

fn read_addresses(cell: &str, add: spelling::Add) -> Result<(), Problem> {
    let cell = cell.replace(" - ", "-");
    words(&cell).try_for_each(|word| {
        spelling::word(word, add).map_err(|_| {
            Problem::new(
                format!("{word:?} is not an address, a prefix or a range"),
                "write them as in 100.64.0.7 2001:db8:7::/56, with spaces between",
            )
        })
    })
}

/// Spreadsheets that put no commas between cells may write fifty thousand as `50.000`.
fn refuse_doubtful_point(cell: &str, heading: &Heading) -> Result<(), Problem> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    match cell.split_once('.') {
        Some((whole, rest)) if heading.delimiter != b',' && whole != "0" && digits(rest) == 3 => {
            let cause = format!("the point in {cell:?} could mark thousands or decimals");
            Err(Problem::new(
                cause,
                "write the rate as a whole number, with nothing between thousands",
            ))
        }
        _ => Ok(()),
    }
}

fn checked_rate(text: &str, what: &str) -> Result<Rate, Problem> {
    let remedy =
        format!("write one such as 50mbit or 2.5gbit, or head the column \"{what} (Mbit/s)\"");
    if text.is_empty() {
        return Err(Problem::new(format!("this row has no rate for {what}"), remedy));
    }
    if text.contains(',') {
        let cause = format!("the comma in {text:?} could mark thousands or decimals");
        return Err(Problem::new(cause, "write decimals with a point, and thousands with nothing"));
    }
    match text.parse::<Rate>()? {
        rate if rate.unit != Unit::Bytes => {
            Err(Problem::new(format!("the rate {text:?} is not in bits or bytes"), remedy))
        }
        rate if rate.per_second() < SLOWEST_PLAN => Err(Problem::new(
            format!("the rate {text:?} is too low for a plan"),
            "write 8kbit or more, or cut the customer off with `deny`",
        )),
        rate => Ok(rate),
    }
}

/// A spreadsheet does not quote a name such as `#1042`, whose row would be passed over.
fn refuse_doubtful_comments(text: &str, heading: &Heading) -> Result<(), Fault> {
    let semicolon = if heading.delimiter == b';' { "; " } else { ";" };
    let is_comment =
        |line: &str| ["#", "//", semicolon].iter().any(|start| line.starts_with(start));
    let is_row = |line: &str| line.split(char::from(heading.delimiter)).skip(1).any(has_an_address);
    let above = if heading.is_implied { 0 } else { heading.line as usize };
    let mut lines = (1..).zip(text.lines().map(str::trim_start)).skip(above);
    match lines.find(|(_, line)| is_comment(line) && is_row(line)) {
        None => Ok(()),
        Some((line, _)) => Err(Fault::new(
            line,
            "this could be a comment, or a customer whose name starts like one",
            "remove the row, or put the name in quotes",
        )),
    }
}

fn refuse_repeated_names(customers: &Customers) -> Result<(), Fault> {
    let mut lines = HashMap::default();
    customers.rows.iter().try_for_each(|Row { name, line, .. }| match lines.insert(name, line) {
        None => Ok(()),
        Some(first) => Err(Fault::new(
            *line,
            format!("{name:?} is on line {first} too"),
            "put all of a customer's addresses in one row, or rename one of the two",
        )),
    })
}

/// Leaves out a prefix that lies inside another of its own row, and sorts them by row.
fn without_overlaps(entries: Vec<Entry>, customers: &Customers) -> Result<Vec<Entry>, Fault> {
    let mut prefixes: Vec<_> =
        entries.iter().filter_map(|entry| Some((entry.prefix()?, entry.line))).collect();
    // A prefix comes just before those inside it.
    prefixes.sort_unstable();
    let mut kept: Vec<(Prefix, u32)> = Vec::with_capacity(prefixes.len());
    for (prefix, line) in prefixes {
        match kept.last().filter(|(outer, _)| outer.contains(prefix)) {
            None => kept.push((prefix, line)),
            Some((_, its_line)) if *its_line == line => {}
            Some((_, its_line)) => {
                let lines = [line.min(*its_line), line.max(*its_line)];
                let row = |line| customers.rows.iter().find(|row| row.line == line);
                let [one, other] = lines.map(|line| row(line).map_or("", |row| &row.name));
                let [first, second] = lines;
                return Err(Fault::new(
                    second,
                    format!(
                        "{prefix} belongs to {one:?} on line {first} and to {other:?} on line {second}"
                    ),
                    "give each address to one customer",
                ));
            }
        }
    }
    kept.sort_by_key(|(_, line)| *line);
    Ok(kept.into_iter().map(|(prefix, line)| Entry::new(prefix, line)).collect())
}
