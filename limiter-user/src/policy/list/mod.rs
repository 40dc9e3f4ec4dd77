//! Allow and deny lists, and the files that they come from.

mod stale;
mod syntax;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use stale::{Guarded, Stale};
pub(super) use syntax::Lists;

use super::{Customers, Network, Policy, Prefix, customers};
use crate::{
    lists::{self, Entry, Filter, bytes_of_file},
    problem::Problem,
    quote::shown,
};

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

    pub fn is_read(&self) -> bool {
        self.entries.is_some()
    }

    /// Whether it was taken with no entries.
    pub fn is_empty(&self) -> bool {
        self.is_read() && self.entries().is_empty()
    }

    /// Replaces its entries with the file's, and takes their number from `room`. A failure changes nothing.
    pub fn read(&mut self, room: &mut usize, may_be_empty: bool) -> Result<(), Problem> {
        let path = self.path.clone();
        self.parse(&path, bytes_of_file(&path)?, room, &|_| may_be_empty)
    }

    /// The same, from the contents of the file at `path`.
    pub(super) fn parse(
        &mut self,
        path: &Path,
        bytes: Vec<u8>,
        room: &mut usize,
        may_be_empty: &dyn Fn(&Self) -> bool,
    ) -> Result<(), Problem> {
        let name = shown(path);
        let empty = |remedy| Problem::new(format!("{name}:1: the list is empty"), remedy);
        if self.rows.is_some() {
            let file = customers::read(&name, bytes, self.network_path.as_deref(), *room)?;
            if file.entries.is_empty() {
                return Err(empty("give each customer a row, or take the file out of the policy"));
            }
            self.rows = Some(Arc::new(file.customers));
            self.network = Arc::new(file.network);
            self.warnings = file.warnings;
            self.set_entries(file.entries);
        } else {
            let contents = lists::read(&name, bytes, &self.filter, *room)?;
            if contents.is_blank {
                return Err(empty("download it again, or take it out of the policy"));
            }
            if contents.entries.is_empty() && !may_be_empty(self) {
                return Err(empty("download it again, or add --force if it has no entries now"));
            }
            self.warnings = contents.warnings;
            self.set_entries(contents.entries);
        }
        *room -= self.entries().len();
        self.stale = None;
        Ok(())
    }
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
        match self.origin {
            None => Ok(()),
            // A database has no lines.
            Some((list, 0)) => write!(f, " ({list})"),
            Some((list, line)) => write!(f, " ({list}:{line})"),
        }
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
