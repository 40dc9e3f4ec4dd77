//! Allow and deny lists, and the files that they come from.

mod customers;
mod delegation;
mod filter;
mod geolocation;
mod holes;
mod ipset;
mod json;
mod json_object;
mod layout;
mod lines;
mod names;
mod nft;
mod nft_json;
mod p2p;
mod plain;
mod records;
mod rows;
mod spelling;
mod stale;
mod syntax;
mod table;
mod tor;
mod unpack;

use std::{
    fmt,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytemuck::{Pod, Zeroable};
pub use filter::Filter;
use limiter_common::layout::key::{Address, Shape};
pub use stale::{Guarded, Stale};
pub(super) use syntax::Lists;
pub(super) use unpack::text_of_file;

use super::{
    Customers, Network, Policy, Prefix,
    file::{printable, shown},
};
use crate::problem::Problem;

/// In all of a policy's files together.
pub const MAX_ENTRIES: usize = 4_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Allow,
    Deny,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Allow { "allow" } else { "deny" })
    }
}

/// One prefix of a file. Part of the pinned format.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Entry {
    address: Address,
    shape: u32,
    pub line: u32,
}

impl Entry {
    pub fn new(prefix: Prefix, line: u32) -> Self {
        let shape = Shape::new(prefix.family(), prefix.length()).0.into();
        Self { address: prefix.first().into(), shape, line }
    }

    pub fn prefix(&self) -> Option<Prefix> {
        let (family, length) = Shape(self.shape as u8).split();
        Prefix::from_key(family, self.address, length)
    }
}

/// A file of prefixes. Only its path and its filter are serialised.
#[derive(Clone)]
pub struct List {
    pub path: PathBuf,
    pub filter: Filter,
    pub stale: Option<Stale>,
    /// Only a customers file has them.
    pub rows: Option<Arc<Customers>>,
    /// The same for these two.
    pub network_path: Option<PathBuf>,
    pub network: Arc<Network>,
    /// What its file gave cause for, when it was read.
    pub warnings: Vec<Problem>,
    /// In memory or pinned, so that opening an interface does not copy a million of them.
    entries: Option<Arc<dyn AsRef<[Entry]> + Send + Sync>>,
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path.fmt(f)
    }
}

/// Comments and blank lines make no difference.
impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
            && self.filter == other.filter
            && self.prefixes().eq(other.prefixes())
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&shown(&self.path))
    }
}

impl List {
    /// Not read yet.
    pub(super) fn at(path: PathBuf) -> Self {
        Self {
            path,
            filter: Filter::default(),
            stale: None,
            rows: None,
            network_path: None,
            network: Arc::default(),
            warnings: Vec::new(),
            entries: None,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        self.entries.as_deref().map_or(&[], AsRef::as_ref)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = Prefix> {
        self.entries().iter().filter_map(Entry::prefix)
    }

    pub fn set_entries(&mut self, entries: impl AsRef<[Entry]> + Send + Sync + 'static) {
        self.entries = Some(Arc::new(entries));
    }

    /// Its path, and its `where` if it has one.
    pub fn in_words(&self) -> String {
        match self.filter.is_empty() {
            true => self.to_string(),
            false => format!("{self} where {}", self.filter),
        }
    }

    /// Replaces its entries with the file's, and takes their number from `room`. A failure changes nothing.
    pub fn read(&mut self, room: &mut usize) -> Result<(), Problem> {
        let path = self.path.clone();
        self.parse(&path, &text_of_file(&path)?, room)
    }

    /// The same, from the text of the file at `path`.
    pub(super) fn parse(
        &mut self,
        path: &Path,
        text: &str,
        room: &mut usize,
    ) -> Result<(), Problem> {
        let (rows, entries) = match self.rows {
            None => (None, layout::entries(&shown(path), text, &self.filter, *room)?),
            Some(_) => {
                let nodes = self.network_path.as_deref().map(customers::read_nodes).transpose()?;
                let (rest, entries) = customers::read(text, nodes, *room)
                    .map_err(|fault| fault.in_file(&shown(path), text))?;
                (Some(rest), entries)
            }
        };
        if entries.is_empty() {
            return Err(Problem::new(
                format!("{}:1: the list is empty", shown(path)),
                match rows {
                    None => "download it again, or take it out of the policy",
                    Some(_) => "give each customer a row, or take the file out of the policy",
                },
            ));
        }
        *room -= entries.len();
        self.set_entries(entries);
        self.stale = None;
        if let Some(customers::Read { customers, network, warnings }) = rows {
            self.rows = Some(Arc::new(customers));
            self.network = Arc::new(network);
            self.warnings =
                warnings.into_iter().map(|fault| fault.in_file(&shown(path), text)).collect();
        }
        Ok(())
    }
}

/// Reads a list in any layout, which may be empty. Errors call it `name`.
pub fn read_prefixes(name: &str, input: impl Read) -> Result<Vec<Prefix>, Problem> {
    let name = printable(name);
    let text = unpack::text_of(&name, input)?;
    let entries = layout::entries(&name, &text, &Filter::default(), MAX_ENTRIES)?;
    Ok(entries.iter().filter_map(Entry::prefix).collect())
}

/// A prefix on a list, and where it was written.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    pub side: Side,
    pub prefix: Prefix,
    pub origin: Option<(&'a List, u32)>,
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the {} entry {}", self.side, self.prefix)?;
        self.origin.map_or(Ok(()), |(list, line)| write!(f, " ({list}:{line})"))
    }
}

impl Policy {
    /// What the policy itself lists on one side, and its files.
    pub fn side(&self, side: Side) -> (&[Prefix], &[List]) {
        match side {
            Side::Allow => (&self.allow, &self.allow_files),
            Side::Deny => (&self.deny, &self.deny_files),
        }
    }

    pub fn listings(&self, side: Side) -> impl Iterator<Item = Listing<'_>> {
        let (inline, files) = self.side(side);
        let from_files = files.iter().flat_map(move |list| {
            list.entries().iter().filter_map(move |entry| {
                Some(Listing { side, prefix: entry.prefix()?, origin: Some((list, entry.line)) })
            })
        });
        inline.iter().map(move |&prefix| Listing { side, prefix, origin: None }).chain(from_files)
    }

    /// The first entry on one side that covers all of `prefix`.
    pub fn listing_of(&self, side: Side, prefix: Prefix) -> Option<Listing<'_>> {
        self.listings(side).find(|listing| listing.prefix.covers(prefix))
    }

    /// Every file, in the order in which they are pinned.
    pub fn lists(&self) -> impl Iterator<Item = &List> {
        let of_rules = self.rules.iter().flat_map(|rule| [&rule.from_files, &rule.to_files]);
        let own = self.allow_files.iter().chain(&self.deny_files);
        own.chain(of_rules.flatten().flatten()).chain(&self.customers)
    }

    /// The same, each with its key and the position of its rule.
    pub fn lists_mut(&mut self) -> impl Iterator<Item = (Option<usize>, &'static str, &mut List)> {
        let own = [("allow_files", &mut self.allow_files), ("deny_files", &mut self.deny_files)];
        let of_rules = self.rules.iter_mut().enumerate().flat_map(|(index, rule)| {
            let ends = [("from_files", &mut rule.from_files), ("to_files", &mut rule.to_files)];
            ends.into_iter()
                .filter_map(move |(key, lists)| Some((Some(index), key, lists.as_mut()?)))
        });
        let all = own.into_iter().map(|(key, lists)| (None, key, lists)).chain(of_rules);
        all.flat_map(|(rule, key, lists)| lists.iter_mut().map(move |list| (rule, key, list)))
            .chain(self.customers.iter_mut().map(|list| (None, "customers", list)))
    }
}
