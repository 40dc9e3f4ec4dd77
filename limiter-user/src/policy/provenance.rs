//! Where a policy in force has come from.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Policy, Prefix, stored};
use crate::digest::digest;

/// Part of the pinned format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// Nothing, if it was made from flags.
    pub file: Option<SourceFile>,
    /// The allow entries that `set` has added.
    pub set_allows: Vec<Prefix>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: PathBuf,
    /// Of the policy as it was read.
    digest: u64,
}

impl Provenance {
    pub fn of_file(path: &Path, policy: &Policy) -> Self {
        let path = std::path::absolute(path).unwrap_or(path.to_owned());
        let file =
            SourceFile { path: path.to_string_lossy().as_ref().into(), digest: digest_of(policy) };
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
        self.file.as_ref().is_some_and(|file| file.digest != digest_of(policy))
    }

    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }
}

fn digest_of(policy: &Policy) -> u64 {
    digest(&stored::to_json(policy).ok())
}
