//! One interface's buckets, counters and policy, opened from their pins.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use limiter_common::{
    cpu::{Control, Cpu},
    table::{Group, WAYS},
};

use super::{
    clock,
    manifest::{FORMAT, Manifest, generation_dir},
    mapped::Mapped,
};
use crate::{
    plan::{Ledger, Site},
    policy::Policy,
};

pub const DEFAULT_SOURCES: u32 = 1 << 18;
pub const MAX_SOURCES: u32 = 1 << 24;

/// The maps that outlive any one program: each one's name in the object, and its pin.
pub(super) const TABLE: (&str, &str) = ("TABLE", "table");
pub(super) const CPUS: (&str, &str) = ("CPUS", "cpus");
pub(super) const CONTROL: (&str, &str) = ("CONTROL", "control");

pub struct State {
    pub(super) dir: PathBuf,
    pub program_id: u32,
    pub(crate) manifest: Manifest,
    pub table: Mapped<Group>,
    pub cpus: Mapped<Cpu>,
    control: Mapped<Control>,
}

impl State {
    pub(super) fn open(dir: &Path, program_id: u32) -> Result<Self> {
        // The manifest comes first, as it says whether the rest can be understood.
        let manifest = Manifest::open(&generation_dir(dir, program_id))?;
        Self::with_manifest(dir, program_id, manifest)
    }

    pub(super) fn with_manifest(dir: &Path, program_id: u32, manifest: Manifest) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            program_id,
            manifest,
            table: Mapped::open(&dir.join(TABLE.1))?,
            cpus: Mapped::open(&dir.join(CPUS.1))?,
            control: Mapped::open(&dir.join(CONTROL.1))?,
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.manifest.policy
    }

    pub fn control(&self) -> &Control {
        &self.control[0]
    }

    pub fn tick(&self) -> Duration {
        self.manifest.site.tick
    }

    pub fn slots(&self) -> u32 {
        self.manifest.site.groups * WAYS as u32
    }
}

/// The manifest of an interface that has never had a policy.
pub(super) fn blank_manifest(max_sources: u32, has_ethernet: bool) -> Result<Manifest> {
    let mut secret = [0u64; 5];
    rustix::rand::getrandom(
        bytemuck::bytes_of_mut(&mut secret),
        rustix::rand::GetRandomFlags::empty(),
    )?;
    let site = Site {
        // An odd multiplier maps no two IPv4 addresses to one hash.
        secret: secret.map(|multiplier| multiplier | 1),
        groups: max_sources.div_ceil(WAYS as u32),
        has_ethernet,
        tick: clock::tick(),
    };
    let (policy, ledger) = (Policy::default(), Ledger::default());
    Ok(Manifest { format: FORMAT, attached_at: SystemTime::now(), site, policy, ledger })
}
