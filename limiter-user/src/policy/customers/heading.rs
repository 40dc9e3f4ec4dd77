//! Which column of a customers file is which.

use crate::lists::{
    names::{is_named, names_addresses, plain},
    rows::Fault,
    spelling::resembles_an_address,
    table::{Table, TopRow},
};

const NAME: [&[&str]; 3] = [
    &["name"],
    &["customer", "customername", "subscriber", "circuitname"],
    &["node", "nodename", "circuitid"],
];
const DOWN: &[&str] = &["down", "download", "downstream", "downloadmax"];
const UP: &[&str] = &["up", "upload", "upstream", "uploadmax"];
const PARENT: &[&str] = &["parent", "parentnode"];

/// Words in the heading of a column that somebody may expect to have an effect.
const MINIMUM: &[&str] = &["min", "minimum", "guaranteed", "cir"];
const OTHER_TERMS: &[&str] = &["quota", "cap", "burst", "ceil", "priority", "weight"];

/// These may as well be a street, or the network that a customer is in.
const VAGUE: [&[&str]; 2] = [&["address"], &["subnet", "network"]];

pub struct Heading {
    pub name: usize,
    pub addresses: Vec<usize>,
    /// Other columns that sound like addresses, with their labels.
    pub ambiguous: Vec<(usize, String)>,
    pub down: RateColumn,
    pub up: RateColumn,
    pub parent: Option<usize>,
    /// LibreQoS's, by which several rows are one customer.
    pub circuit: Option<usize>,
    pub warnings: Vec<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Of {
    Customers,
    Nodes,
}

impl Of {
    fn usual_columns(self) -> [&'static str; 4] {
        ["name", if self == Self::Nodes { "parent" } else { "addresses" }, "down", "up"]
    }
}

pub struct RateColumn {
    pub position: usize,
    /// As in `Down (Mbit/s)`. It stands in for the unit of a bare number.
    pub unit: String,
}

impl Heading {
    pub fn find(text: &str, of: Of) -> Result<(Table<'_>, Self), Fault> {
        let usual = of.usual_columns();
        // The line of a heading that lacks only one column, and that column.
        let mut nearest = None;
        let found = Table::find(text, |line, cells| {
            if let Some(heading) = Self::named(cells, line, of) {
                return TopRow::Heading(heading);
            }
            let completes =
                |column: &&str| Self::named(&[cells, &[*column]].concat(), line, of).is_some();
            nearest = nearest.or(usual.into_iter().find(completes).map(|column| (line, column)));
            match cells {
                [_, address, _, _] if of == Of::Customers && resembles_an_address(address) => {
                    TopRow::Data(Self::named(&usual, line, of))
                }
                _ => TopRow::Title,
            }
        });
        found.ok_or_else(|| {
            let (line, cause) = match nearest {
                Some((line, lacking)) => (line, format!("the heading has no column {lacking:?}")),
                None => (1, format!("no heading has the columns {}", usual.join(", "))),
            };
            Fault::new(line, cause, format!("start the file with the line {}", usual.join(",")))
        })
    }

    fn named(cells: &[&str], line: u32, of: Of) -> Option<Self> {
        let labels: Vec<_> = cells.iter().map(|cell| label_and_unit(cell)).collect();
        let all = |is_wanted: &dyn Fn(&str) -> bool| {
            (0..labels.len()).filter(|at| is_wanted(labels[*at].0)).collect::<Vec<_>>()
        };
        let first = |names| all(&|label| is_named(label, names)).first().copied();
        let rate = |names| {
            // Beside a rate there may be a quota, as in `Download (GB)`.
            let named = all(&|label| is_named(label, names)).into_iter();
            let position = named.min_by_key(|at| labels[*at].1.ends_with('B'))?;
            Some(RateColumn { position, unit: labels[position].1.into() })
        };
        let vague = VAGUE.map(|names| all(&|label| is_named(label, names)));
        let certain = all(&|label| {
            names_addresses(label) && !VAGUE.iter().any(|names| is_named(label, names))
        });
        let addresses = match of {
            Of::Customers => {
                [certain].into_iter().chain(vague).find(|columns| !columns.is_empty())?
            }
            Of::Nodes => first(PARENT).map(|_| Vec::new())?,
        };
        let ambiguous =
            all(&sounds_like_addresses).into_iter().filter(|at| !addresses.contains(at));
        Some(Self {
            name: NAME.into_iter().find_map(first)?,
            ambiguous: ambiguous.map(|at| (at, cells[at].into())).collect(),
            addresses,
            down: rate(DOWN)?,
            up: rate(UP)?,
            parent: first(PARENT),
            circuit: first(&["circuitid"]),
            warnings: unused_terms(cells, line),
        })
    }
}

fn unused_terms(cells: &[&str], line: u32) -> Vec<Fault> {
    let kinds =
        [(MINIMUM, "minimum rates are not used"), (OTHER_TERMS, "a plan is only a rate each way")];
    let faults = kinds.into_iter().filter_map(|(words, fact)| {
        let has_one = |cell: &&&str| {
            cell.split(|letter: char| !letter.is_alphabetic()).any(|word| is_named(word, words))
        };
        let columns: Vec<_> =
            cells.iter().filter(has_one).map(|cell| format!("{cell:?}")).collect();
        let cause = format!("{fact}, so {} can have no effect", columns.join(" and "));
        (!columns.is_empty()).then(|| {
            Fault::new(line, cause, "nothing needs doing; without such columns, this is not said")
        })
    });
    faults.collect()
}

/// Splits `Down (Mbit/s)` or `Down Mbps`.
fn label_and_unit(cell: &str) -> (&str, &str) {
    let by_space = || cell.rsplit_once(' ').filter(|(_, unit)| is_of_a_rate(unit));
    let (label, unit) = cell.split_once(['(', '[']).or_else(by_space).unwrap_or((cell, ""));
    (label, unit.trim_end_matches([')', ']']).trim())
}

fn is_of_a_rate(unit: &str) -> bool {
    ["/s", "bps", "bit"].iter().any(|part| unit.to_lowercase().contains(part))
}

fn sounds_like_addresses(label: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| plain(label).contains(part));
    has(&["ip", "address", "subnet", "network", "prefix", "route"])
        && !has(&["description", "mask", "gateway", "router"])
}
