//! The record of one generation of policy, pinned as JSON. The switch that picks the programs also
//! picks the record, so both change in the same instant.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context, Result};
use limiter_common::layout::log::Pool;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::mapped::{Frozen, pin_bytes, pinned_bytes, repin_bytes};
use crate::{
    lists::Entry,
    plan::{BanTerms, Environment, Registry, TcSetup},
    policy::{Policy, Provenance, stored},
};

/// The version of everything that is pinned. docs/architecture.md lists what that covers.
pub const FORMAT: u32 = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub attached_at: SystemTime,
    #[serde(rename = "site")]
    pub environment: Environment,
    #[serde(with = "stored")]
    pub policy: Policy,
    #[serde(default, skip_serializing_if = "Provenance::is_unknown")]
    pub provenance: Provenance,
    #[serde(rename = "ledger")]
    pub registry: Registry,
    /// What its programs were loaded with.
    pub bans: BanTerms,
    pub trial: Option<Trial>,
    #[serde(with = "PoolFields")]
    pub logs: Pool,
    /// On trial, also what the policy before it needs.
    #[serde(rename = "plumbing")]
    pub tc_setup: TcSetup,
    #[serde(rename = "turn")]
    pub generation: u32,
    /// The id of the general route's program for incoming packets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program_id: Option<u32>,
    /// Absent while the programs are those of an earlier format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shape: Option<Shape>,
    /// In the policy that returns after a trial: that trial's generation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_trial: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pool")]
struct PoolFields {
    sets: u32,
    length: u32,
}

/// What a policy's programs were loaded with, which is everything but its plans.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Shape {
    pub digest: u64,
    /// The generation that loaded them.
    pub generation: u32,
}

/// When a policy on trial ends, and the generation that then takes over.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub ends: u64,
    pub fallback: u32,
}

/// Where every release looks first: under the id of the program on the interface.
pub fn program_dir(dir: &Path, program_id: u32) -> PathBuf {
    dir.join(format!("program-{program_id}"))
}

pub fn generation_dir(dir: &Path, generation: u32) -> PathBuf {
    dir.join(format!("generation-{generation}"))
}

/// What is pinned under a root program's id.
#[derive(Serialize, Deserialize)]
pub struct RootManifest {
    pub format: u32,
    /// The generation that came with the root. It is in force from the moment that the root is on
    /// the interface, even if the command was killed before it set the switch.
    #[serde(default)]
    pub first_generation: u32,
}

impl RootManifest {
    pub fn pin(program: &Path, first_generation: u32) -> Result<()> {
        std::fs::create_dir_all(program)?;
        let json = serde_json::to_vec(&Self { format: FORMAT, first_generation })?;
        repin_bytes(&program.join("manifest"), &json)
    }

    pub fn open(program: &Path) -> Result<Self> {
        read(program)
    }
}

pub fn read<T: DeserializeOwned>(dir: &Path) -> Result<T> {
    serde_json::from_slice(&pinned_bytes(&dir.join("manifest"))?)
        .with_context(|| format!("cannot read the policy pinned in {}", dir.display()))
}

impl Manifest {
    pub fn pin(&self, generation: &Path) -> Result<()> {
        repin_bytes(&generation.join("manifest"), &serde_json::to_vec(self)?)
    }

    pub fn pin_lists(&self, generation: &Path) -> Result<()> {
        for (index, list) in self.policy.lists().enumerate() {
            match list.entries() {
                [] => pin_bytes(&empty_list_pin(generation, index), &[])?,
                entries => Frozen::pin(&list_pin(generation, index), entries)?,
            }
            if let Some(rows) = &list.rows {
                pin_bytes(&generation.join(CUSTOMERS), &postcard::to_stdvec(&**rows)?)?;
            }
            if list.network_path.is_some() {
                pin_bytes(&generation.join(NETWORK), &postcard::to_stdvec(&*list.network)?)?;
            }
            if let Some(stale) = &list.stale {
                pin_bytes(&stale_pin(generation, index), &serde_json::to_vec(stale)?)?;
            }
        }
        Ok(())
    }

    pub fn open(generation: &Path) -> Result<Self> {
        let mut manifest: Self = read(generation)?;
        for (index, (.., list)) in manifest.policy.lists_mut().enumerate() {
            if empty_list_pin(generation, index).exists() {
                list.set_entries([]);
            } else {
                // SAFETY: a list is written before it is pinned, and never again.
                list.set_entries(unsafe { Frozen::<Entry>::open(&list_pin(generation, index)) }?);
            }
            if let Some(rows) = &mut list.rows {
                *rows =
                    Arc::new(postcard::from_bytes(&pinned_bytes(&generation.join(CUSTOMERS))?)?);
            }
            if list.network_path.is_some() {
                list.network =
                    Arc::new(postcard::from_bytes(&pinned_bytes(&generation.join(NETWORK))?)?);
            }
            if stale_pin(generation, index).try_exists()? {
                list.stale = serde_json::from_slice(&pinned_bytes(&stale_pin(generation, index))?)?;
            }
        }
        Ok(manifest)
    }
}

const CUSTOMERS: &str = "customers";
const NETWORK: &str = "network";

/// A BPF array cannot be empty.
fn empty_list_pin(generation: &Path, index: usize) -> PathBuf {
    generation.join(format!("empty-list-{index}"))
}

fn list_pin(generation: &Path, index: usize) -> PathBuf {
    generation.join(format!("list-{index}"))
}

fn stale_pin(generation: &Path, index: usize) -> PathBuf {
    generation.join(format!("stale-{index}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::Draft;

    /// The policy inside it is pinned by the tests of `policy::stored`.
    #[test]
    fn the_pinned_form_never_changes() {
        let traffic = json!({ "packets": 1, "bytes": 2 });
        let bucket = json!({
            "owner": 4, "per": "subnet", "counts_only": true, "is_outer": true, "unit": "bytes",
            "scale": 100, "capacity": 500, "clock": [1, 2, 3, 4, 5, 6, 7],
        });
        let rule = json!({
            "name": " egress web", "row": 1,
            "baseline": { "passed": traffic, "dropped": traffic }, "accounts": [bucket],
        });
        let pinned = json!({
            "attached_at": { "secs_since_epoch": 1, "nanos_since_epoch": 2 },
            "site": {
                "secret": [1, 3, 5, 7, 9], "groups": 8, "has_ethernet": true,
                "tick": { "secs": 0, "nanos": 4_000_000 },
            },
            "policy": Draft::default(),
            "ledger": { "last_owner": 4, "removals": 1, "rules": [rule] },
            "bans": { "shapes": [32], "trial": 5, "failed_trial": null },
            "trial": { "ends": 10, "fallback": 11 },
            "logs": { "sets": 2, "length": 100 },
            "plumbing": { "ingress": false, "egress": true, "queue_length": 10_000 },
            "turn": 5,
        });
        let manifest: Manifest = serde_json::from_value(pinned.clone()).unwrap();
        assert_eq!(serde_json::to_string(&manifest).unwrap(), pinned.to_string());
    }
}
