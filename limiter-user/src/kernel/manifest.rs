//! The record of a policy in force, pinned as JSON under the id of the program that enforces it.
//! Swapping the program therefore swaps the record, in the same instant.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::mapped::{pin_bytes, pinned_bytes};
use crate::{
    plan::{Ledger, Site},
    policy::Policy,
    problem::Problem,
};

/// The version of everything that is pinned. docs/architecture.md lists what that covers.
pub const FORMAT: u32 = 1;

/// Starts the name of each program's directory.
pub const GENERATION_PREFIX: &str = "program-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub attached_at: SystemTime,
    pub site: Site,
    pub policy: Policy,
    pub ledger: Ledger,
}

pub fn generation_dir(dir: &Path, program_id: u32) -> PathBuf {
    dir.join(format!("{GENERATION_PREFIX}{program_id}"))
}

impl Manifest {
    pub fn pin(&self, generation: &Path) -> Result<()> {
        pin_bytes(&generation.join("manifest"), &serde_json::to_vec(self)?)
    }

    pub fn open(generation: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let json = pinned_bytes(&generation.join("manifest"))?;
        let unreadable = || format!("cannot read the policy pinned in {}", generation.display());
        let Version { format } = serde_json::from_slice(&json).with_context(unreadable)?;
        if format > FORMAT {
            bail!(Problem::new(
                format!(
                    "a newer limiter pinned this state (format {format}; this one reads up to {FORMAT})"
                ),
                "use the newer limiter, or run `limiter detach`, which works with every format",
            ));
        }
        serde_json::from_slice(&json).with_context(unreadable)
    }
}
