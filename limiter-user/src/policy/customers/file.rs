//! Reads a customers file: a CSV table of name, addresses, down and up.

use std::path::Path;

use foldhash::HashMap;
use limiter_common::layout::customers::MAX_CUSTOMERS;

use super::{
    Customers, Row, UNLISTED,
    cells::{checked_name, checked_rate, is_zero, refuse_extra_cells, spelled_rate},
    heading::{Heading, Of, RateColumn},
    nodes::{self, read_nodes},
};
use crate::{
    lists::{
        self, Entry, Filter, Prefix,
        rows::{Fault, Rows},
        spelling::{self, looks_like_an_address},
        table::Table,
    },
    policy::{Network, Node, Rate},
    problem::Problem,
};

/// Of those that are about a row.
const MOST_WARNINGS: usize = 5;

pub struct Contents {
    pub customers: Customers,
    pub entries: Vec<Entry>,
    pub network: Network,
    pub warnings: Vec<Problem>,
}

/// With at most `room` entries. Errors call the file `name`.
pub fn read(
    name: &str,
    bytes: Vec<u8>,
    network: Option<&Path>,
    room: usize,
) -> Result<Contents, Problem> {
    let text = lists::decode(name, bytes)?;
    let (nodes, of_nodes) = network.map(read_nodes).transpose()?.unzip();
    let in_file = |fault: Fault| fault.in_file(name, &text);
    let (mut contents, warnings) = read_table(&text, nodes, room).map_err(in_file)?;
    contents.warnings.extend(warnings.into_iter().map(in_file));
    contents.warnings.extend(of_nodes.into_iter().flatten());
    Ok(contents)
}

fn read_table(
    text: &str,
    nodes: Option<Vec<Node>>,
    room: usize,
) -> Result<(Contents, Vec<Fault>), Fault> {
    let (table, heading) = Heading::find(text, Of::Customers)?;
    // LibreQoS takes such rows for comments, and its example has some.
    if heading.circuit.is_none() {
        table.refuse_commented_rows(has_an_address)?;
    }
    let no_filter = Filter::default();
    let mut reader = Reader {
        customers: Customers::default(),
        addresses: Rows::new(&no_filter, room),
        spellings: HashMap::default(),
        nodes: nodes.as_ref().map(|nodes| nodes.iter().map(|node| &*node.name).zip(0..).collect()),
        parents: Vec::new(),
        circuits: HashMap::default(),
        warnings: Vec::new(),
    };
    if nodes.is_some() && heading.parent.is_none() {
        let cause =
            "there is no column \"parent\", so no customer is under any node of the network";
        reader.warn(Fault::new(table.heading_line.unwrap_or(1), cause, "add that column"));
    }
    table.each_row(|line, cells| reader.add(&table, &heading, line, cells))?;
    reader.tell_circuits_apart();
    let Reader { customers, addresses, parents, warnings, .. } = reader;
    refuse_repeated_names(&customers)?;
    let entries = without_overlaps(addresses.entries, &customers)?;
    let network = nodes.map(|nodes| Network { nodes, parents }).unwrap_or_default();
    let contents = Contents { customers, entries, network, warnings: Vec::new() };
    Ok((contents, heading.warnings.into_iter().chain(warnings).collect()))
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
    fn add(
        &mut self,
        table: &Table,
        heading: &Heading,
        line: u32,
        cells: &[&str],
    ) -> Result<(), Fault> {
        let cell = |position: usize| cells.get(position).copied().unwrap_or_default();
        let here = |problem| Fault { line, problem };
        refuse_extra_cells(table, cells).map_err(here)?;
        refuse_stray_addresses(heading, cells).map_err(here)?;
        let circuit = heading.circuit.map(cell).filter(|id| !id.is_empty());
        let name = Some(cell(heading.name)).filter(|name| !name.is_empty()).or(circuit);
        let name = checked_name(name.unwrap_or_default()).map_err(here)?;
        let spelled =
            |column: &RateColumn| spelled_rate(cell(column.position), column, table).map_err(here);
        let plan = [spelled(&heading.up)?, spelled(&heading.down)?];
        let addresses = heading.addresses.iter().map_while(|column| cells.get(*column).copied());
        if let Some(position) = circuit.and_then(|id| self.circuits.get(id)).copied() {
            self.compare_with_circuit(position, line, cell(heading.name), plan);
            return self
                .add_addresses(addresses, line, self.customers.rows[position].line)
                .map(drop);
        }
        if !self.add_addresses(addresses, line, line)? {
            let fault = Fault::new(
                line,
                format!("{name:?} has no address"),
                "give it one, or remove its row",
            );
            if circuit.is_none() {
                return Err(fault);
            }
            // A billing system lists circuits that are not connected yet.
            self.warn(fault);
            return Ok(());
        }
        if self.customers.rows.len() == MAX_CUSTOMERS {
            let cause = format!("there are more than {MAX_CUSTOMERS} customers");
            return Err(Fault::new(line, cause, "divide them among several interfaces"));
        }
        let rates = self.rates(plan).map_err(here)?;
        let parent = self.parent(heading.parent.map_or("", cell), line)?;
        self.parents.push(parent);
        self.circuits.extend(circuit.map(|id| (id.into(), self.customers.rows.len())));
        self.customers.rows.push(Row { name, line, rates });
        Ok(())
    }

    /// A circuit's first row gives its terms, as in LibreQoS. A later one may leave them out.
    fn compare_with_circuit(&mut self, position: usize, line: u32, name: &str, plan: [String; 2]) {
        let rates = self.rates(plan).ok();
        let first = &self.customers.rows[position];
        let has_other_name = checked_name(name).is_ok_and(|name| name != first.name);
        if has_other_name || rates.is_some_and(|rates| rates != first.rates) {
            let cause = format!(
                "this row has the circuit ID of {:?} on line {}, whose name and plan it gets",
                first.name, first.line
            );
            self.warn(Fault::new(
                line,
                cause,
                "give it an ID of its own, or the same name and rates",
            ));
        }
    }

    /// Up, and then down.
    fn rates(&mut self, [up, down]: [String; 2]) -> Result<[u32; 2], Problem> {
        let is_suspended = is_zero(&down) || is_zero(&up);
        let down = self.rate(down, "down")?;
        let up = self.rate(up, "up")?;
        Ok(if is_suspended { [self.rate("0".into(), "")?; 2] } else { [up, down] })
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

    /// Circuits of one name each get their id too, so that no order of the rows swaps their usage.
    fn tell_circuits_apart(&mut self) {
        let mut bearers: HashMap<String, u32> = HashMap::default();
        for row in self.circuits.values() {
            *bearers.entry(self.customers.rows[*row].name.clone()).or_default() += 1;
        }
        for (id, row) in self.circuits.drain() {
            let name = &mut self.customers.rows[row].name;
            if bearers[name] > 1 {
                *name = format!("{name} ({})", id.escape_debug());
            }
        }
    }
}

fn refuse_stray_addresses(heading: &Heading, cells: &[&str]) -> Result<(), Problem> {
    let is_ambiguous =
        |(at, _): &&(usize, String)| cells.get(*at).is_some_and(|cell| has_an_address(cell));
    heading.ambiguous.iter().take_while(|(at, _)| *at < cells.len()).find(is_ambiguous).map_or(
        Ok(()),
        |(_, label)| {
            Err(Problem::new(
                format!(
                    "the column {label:?} has an address, which may or may not be the customer's"
                ),
                "head that column \"addresses\" to use it, or \"notes\" to leave it out",
            ))
        },
    )
}

/// As an interface's address is written, with the length of the network that it is in.
fn host_in_a_prefix(word: &str) -> Option<Problem> {
    let address = Prefix::parse(word.split_once('/')?.0)?;
    let prefix = Prefix::parse(word)?;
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
        spelling::word(word, add).map_err(|problem| {
            if problem.cause != spelling::unreadable().cause {
                return problem;
            }
            Problem::new(
                format!("{word:?} is not an address, a prefix or a range"),
                "write them as in 100.64.0.7 2001:db8:7::/56, with spaces between",
            )
        })
    })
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
