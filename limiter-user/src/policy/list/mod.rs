//! Allow and deny lists, and the files that they come from.

mod plain;
mod spelling;

use std::{fmt, path::PathBuf, sync::Arc};

use bytemuck::{Pod, Zeroable};
use limiter_common::layout::key::{Address, Shape};
use plain::LineReader;
use serde::{Deserialize, Serialize};

use super::{
    Policy, Prefix,
    file::{excerpt, shown},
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
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    address: Address,
    shape: u32,
    line: u32,
}

impl Entry {
    fn prefix(&self) -> Option<Prefix> {
        let (family, length) = Shape(self.shape as u8).split();
        Prefix::from_key(family, self.address, length)
    }
}

/// A file of prefixes. Only its path is serialised.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct List {
    pub path: PathBuf,
    /// In memory or pinned, so that opening an interface does not copy a million of them.
    #[serde(skip)]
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
        self.path == other.path && self.prefixes().eq(other.prefixes())
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&shown(&self.path))
    }
}

impl List {
    pub fn entries(&self) -> &[Entry] {
        self.entries.as_deref().map_or(&[], AsRef::as_ref)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = Prefix> {
        self.entries().iter().filter_map(Entry::prefix)
    }

    pub fn set_entries(&mut self, entries: impl AsRef<[Entry]> + Send + Sync + 'static) {
        self.entries = Some(Arc::new(entries));
    }

    /// Takes its entries from `text`, and their number from `room`.
    pub(super) fn parse(
        &mut self,
        path: PathBuf,
        text: &str,
        room: &mut usize,
    ) -> Result<(), Problem> {
        let (mut reader, mut entries) = (LineReader::default(), Vec::new());
        // A lone carriage return ends a line too, or a comment would swallow the rest of the file.
        let lines = text.lines().flat_map(|line| line.split('\r'));
        for (text, line) in lines.zip(1..) {
            let mut add = |prefix: Prefix| {
                let shape = Shape::new(prefix.family(), prefix.length()).0.into();
                entries.push(Entry { address: prefix.first().into(), shape, line });
            };
            let mut read = reader.read(text, &mut add);
            if entries.len() > *room {
                read = Err(Problem::new(
                    format!("the lists hold more than {MAX_ENTRIES} prefixes"),
                    "merge or shorten them",
                ));
            }
            read.map_err(|Problem { cause, remedy, .. }| {
                Problem::new(
                    format!("{}:{line}: {cause}\n  | {}", shown(&path), excerpt(text)),
                    remedy,
                )
            })?;
        }
        if entries.is_empty() {
            return Err(Problem::new(
                format!("{}:1: the list is empty", shown(&path)),
                "download it again, or take it out of the policy",
            ));
        }
        *room -= entries.len();
        self.path =
            std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned().into();
        self.set_entries(entries);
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
        self.allow_files.iter().chain(&self.deny_files).chain(of_rules.flatten().flatten())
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
    }
}
