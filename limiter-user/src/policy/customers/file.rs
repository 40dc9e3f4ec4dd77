//! Reads a customers file: a CSV table of name, addresses, down and up.

use foldhash::HashMap;
use limiter_common::layout::customers::MAX_CUSTOMERS;

use super::{
    cells::{checked_name, checked_rate, is_zero, spelled_rate},
    heading::{Heading, Of, RateColumn},
    nodes,
};
use crate::{
    lists::{
        Entry, Filter,
        records::Records,
        rows::{Fault, Rows},
        spelling::{self, looks_like_an_address},
    },
    policy::{
        Network, Node, Prefix, Rate, UNLISTED,
        customers::{Customers, Row},
    },
    problem::Problem,
};

/// Of those that are about a row.
const MOST_WARNINGS: usize = 5;

/// All of a file but its addresses.
pub struct Read {
    pub customers: Customers,
    pub network: Network,
    pub warnings: Vec<Fault>,
}

/// With at most `room` entries. `nodes` are those of the policy's network, if it names one.
pub fn read(
    text: &str,
    nodes: Option<Vec<Node>>,
    room: usize,
) -> Result<(Read, Vec<Entry>), Fault> {
    let (heading, no_filter) = (Heading::find(text, Of::Customers)?, Filter::default());
    // LibreQoS takes such rows for comments, and its example has some.
    if heading.circuit.is_none() {
        refuse_doubtful_comments(text, &heading)?;
    }
    let mut reader = Reader {
        customers: Customers::default(),
        addresses: Rows::new(&no_filter, room),
        spellings: HashMap::default(),
        nodes: nodes.as_ref().map(|nodes| nodes.iter().map(|node| &*node.name).zip(0..).collect()),
        parents: Vec::new(),
        circuits: HashMap::default(),
        warnings: Vec::new(),
    };
    let mut records = Records::new(text, heading.delimiter).keeping_quotes();
    while let Some((line, cells)) = records.next()? {
        if line > heading.line {
            reader.add(&heading, line, &cells)?;
        }
    }
    reader.tell_circuits_apart();
    let Reader { customers, addresses, parents, warnings, .. } = reader;
    refuse_repeated_names(&customers)?;
    let entries = without_overlaps(addresses.entries, &customers)?;
    let network = nodes.map(|nodes| Network { nodes, parents }).unwrap_or_default();
    let warnings = heading.warnings.into_iter().chain(warnings).collect();
    Ok((Read { customers, network, warnings }, entries))
}

struct Reader<'a> {
    customers: Customers,
    addresses: Rows<'a>,
    /// The position of each rate among the customers' own.
    spellings: HashMap<String, u32>,
    nodes: Option<HashMap<&'a str, u16>>,
    parents: Vec<Option<u16>>,
    /// The position of each one's row, by its id.
    circuits: HashMap<String, usize>,
    warnings: Vec<Fault>,
}

impl Reader<'_> {
    fn add(&mut self, heading: &Heading, line: u32, cells: &[&str]) -> Result<(), Fault> {
        refuse_stray_cells(heading, line, cells)?;
        let cell = |position: usize| cells.get(position).copied().unwrap_or_default();
        let here = |problem| Fault { line, problem };
        let circuit = heading.circuit.map(cell).filter(|id| !id.is_empty());
        let name = Some(cell(heading.name)).filter(|name| !name.is_empty()).or(circuit);
        let name = checked_name(name.unwrap_or_default()).map_err(here)?;
        let addresses = heading.addresses.iter().map(|column| cell(*column));
        let earlier =
            circuit.and_then(|id| self.circuits.get(id)).map(|row| self.customers.rows[*row].line);
        let has_any = self.add_addresses(addresses, line, earlier.unwrap_or(line))?;
        if earlier.is_some() {
            return Ok(());
        }
        if !has_any {
            let fault = Fault::new(
                line,
                format!("{name:?} has no address"),
                "give it one, or remove its row",
            );
            // A billing system lists circuits that are not connected yet.
            return if circuit.is_some() {
                self.warn(fault);
                Ok(())
            } else {
                Err(fault)
            };
        }
        if self.customers.rows.len() == MAX_CUSTOMERS {
            let cause = format!("there are more than {MAX_CUSTOMERS} customers");
            return Err(Fault::new(line, cause, "divide them among several interfaces"));
        }
        let spelled = |column: &RateColumn| {
            spelled_rate(cell(column.position), column, heading).map_err(here)
        };
        let (down, up) = (spelled(&heading.down)?, spelled(&heading.up)?);
        let is_suspended = is_zero(&down) || is_zero(&up);
        let mut rate = |text: String, what| {
            self.rate(if is_suspended { "0".into() } else { text }, what).map_err(here)
        };
        let (down, up) = (rate(down, "down")?, rate(up, "up")?);
        let parent = self.parent(heading.parent.map_or("", cell), line)?;
        self.parents.push(parent);
        self.circuits.extend(circuit.map(|id| (id.into(), self.customers.rows.len())));
        self.customers.rows.push(Row { name, line, rates: [up, down] });
        Ok(())
    }

    /// To the customer of the line `owner`. Gives whether there were any.
    fn add_addresses<'c>(
        &mut self,
        cells: impl Iterator<Item = &'c str>,
        line: u32,
        owner: u32,
    ) -> Result<bool, Fault> {
        let before = self.addresses.entries.len();
        for cell in cells {
            let added = self.addresses.add(owner, true, |add| read_addresses(cell, add));
            added.map_err(|fault| Fault { line, ..fault })?;
            if let Some(problem) = words(cell).find_map(host_in_a_prefix) {
                self.warn(Fault { line, problem });
            }
        }
        Ok(self.addresses.entries.len() != before)
    }

    fn rate(&mut self, text: String, what: &str) -> Result<u32, Problem> {
        if let Some(position) = self.spellings.get(&text) {
            return Ok(*position);
        }
        let position = self.customers.rates.len() as u32;
        self.customers.rates.push(if is_zero(&text) {
            Rate::zero()
        } else {
            checked_rate(&text, what)?
        });
        self.spellings.insert(text, position);
        Ok(position)
    }

    fn parent(&mut self, cell: &str, line: u32) -> Result<Option<u16>, Fault> {
        const UNUSED: &str = "parents are not used, as the policy names no network";
        if cell.is_empty() {
            return Ok(None);
        }
        let Some(nodes) = &self.nodes else {
            if self.warnings.iter().all(|fault| fault.problem.cause != UNUSED) {
                self.warnings.push(Fault::new(
                    line,
                    UNUSED,
                    "name its file, as in network = \"network.csv\"",
                ));
            }
            return Ok(None);
        };
        nodes::position_of(nodes, cell).map(Some).map_err(|problem| Fault { line, problem })
    }

    fn warn(&mut self, fault: Fault) {
        if self.warnings.len() < MOST_WARNINGS {
            self.warnings.push(fault);
        }
    }

    /// A later circuit with the name of an earlier one gets its id too.
    fn tell_circuits_apart(&mut self) {
        let mut circuits = Vec::from_iter(self.circuits.drain());
        circuits.sort_unstable_by_key(|(_, row)| *row);
        let mut names = foldhash::HashSet::default();
        for (id, row) in circuits {
            let name = &mut self.customers.rows[row].name;
            if !names.insert(name.clone()) {
                *name = format!("{name} ({})", id.escape_debug());
            }
        }
    }
}

fn refuse_stray_cells(heading: &Heading, line: u32, cells: &[&str]) -> Result<(), Fault> {
    if cells.iter().skip(heading.width).any(|cell| !cell.is_empty()) {
        return Err(Fault::new(
            line,
            format!("this row has more than {} columns", heading.width),
            "put spaces between addresses, and quote a cell that holds the delimiter",
        ));
    }
    let is_doubtful =
        |(at, _): &&(usize, String)| cells.get(*at).is_some_and(|cell| has_an_address(cell));
    heading.doubtful.iter().find(is_doubtful).map_or(Ok(()), |(_, label)| {
        Err(Fault::new(
            line,
            format!("the column {label:?} has an address, which may or may not be the customer's"),
            "head that column \"addresses\" to use it, or \"notes\" to leave it out",
        ))
    })
}

/// As an interface's address is written, with the length of the network that it is in.
fn host_in_a_prefix(word: &str) -> Option<Problem> {
    let (address, prefix) = (Prefix::parse(word.split_once('/')?.0)?, Prefix::parse(word)?);
    (address.first() != prefix.first()).then(|| {
        Problem::new(
            format!("{word} is taken as all of {prefix}"),
            format!("write {address} for that one address, or else {prefix}"),
        )
    })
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
    if let Some(row) = customers.rows.iter().find(|row| row.name == UNLISTED) {
        return Err(Fault::new(
            row.line,
            "this name is kept for the addresses that are in no row",
            "choose another",
        ));
    }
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

/// Leaves out a prefix that lies just inside another of its own row, and sorts them by row.
fn without_overlaps(entries: Vec<Entry>, customers: &Customers) -> Result<Vec<Entry>, Fault> {
    let mut prefixes: Vec<_> =
        entries.iter().filter_map(|entry| Some((entry.prefix()?, entry.line))).collect();
    // A prefix comes just before those inside it.
    prefixes.sort_unstable();
    let mut kept: Vec<(Prefix, u32)> = Vec::with_capacity(prefixes.len());
    let mut around: Vec<(Prefix, u32)> = Vec::new();
    for (prefix, line) in prefixes {
        while around.pop_if(|(outer, _)| !outer.contains(prefix)).is_some() {}
        match around.last() {
            Some((_, its_line)) if *its_line == line => {}
            Some((outer, its_line)) if *outer == prefix => {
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
            _ => kept.push((prefix, line)),
        }
        around.push((prefix, line));
    }
    kept.sort_by_key(|(_, line)| *line);
    Ok(kept.into_iter().map(|(prefix, line)| Entry::new(prefix, line)).collect())
}
