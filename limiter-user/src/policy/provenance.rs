//! Where a policy in force has come from.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Policy, Prefix, stored};
use crate::{digest::digest, problem::Problem};

/// Part of the pinned format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// Nothing, if it was made from flags.
    pub file: Option<SourceFile>,
    /// The allow entries that `set` has added.
    pub set_allows: Vec<Prefix>,
    /// Only in the last good policy, while it stands in for one that could not be used.
    pub stand_in: Option<StandIn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandIn {
    /// The file that it stands in for, and what is wrong with that.
    pub path: PathBuf,
    pub cause: String,
    pub remedy: String,
    pub since: SystemTime,
    /// Its own lists that could not be read.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: PathBuf,
    /// Of the policy as it was read.
    digest: u64,
}

impl Provenance {
    pub fn of_file(path: &Path, policy: &Policy) -> Self {
        let file = SourceFile { path: as_stored(path), digest: digest_of(policy) };
        Self { file: Some(file), ..Self::default() }
    }

    /// After a `set` that has allowed `newly_allowed`, and whose result is `policy`.
    pub fn after_set(&self, policy: &Policy, newly_allowed: &[Prefix]) -> Self {
        let mut set_allows = [&self.set_allows, newly_allowed].concat();
        set_allows.retain(|prefix| policy.allow.contains(prefix));
        set_allows.sort_unstable();
        set_allows.dedup();
        Self { set_allows, ..self.clone() }
    }

    /// Whether `set` has made `policy` differ from what its file said.
    pub fn is_edited(&self, policy: &Policy) -> bool {
        self.is_whole() && self.file.as_ref().is_some_and(|file| file.digest != digest_of(policy))
    }

    /// False for a stand-in that lacks some of the policy that it was made from.
    pub fn is_whole(&self) -> bool {
        self.stand_in.as_ref().is_none_or(|stand_in| stand_in.left_out.is_empty())
    }

    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

impl StandIn {
    pub fn new(path: &Path, Problem { cause, remedy, .. }: Problem, left_out: Vec<String>) -> Self {
        // Below its first line, a cause only quotes the file.
        let cause = cause.lines().next().unwrap_or_default().into();
        Self { path: as_stored(path), cause, remedy, since: SystemTime::now(), left_out }
    }
}

/// Absolute, and text.
fn as_stored(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or(path.to_owned()).to_string_lossy().as_ref().into()
}

fn digest_of(policy: &Policy) -> u64 {
    digest(&stored::to_json(policy).ok())
}
