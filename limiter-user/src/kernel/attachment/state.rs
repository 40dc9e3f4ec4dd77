//! One interface's buckets, counters and policy, opened from their pins.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use limiter_common::{
    layout::{
        busy_slots::BusySlots,
        cpu::{Control, Cpu},
    },
    table::{Group, logs::Pool},
};

use super::pins::{if_present, keep_only, link_pin};
use crate::{
    kernel::bpf::{
        Bans, clock,
        logs::{PinnedLogs, pool_dir},
        manifest::{FORMAT, Manifest, generation_dir},
        mapped::Mapped,
        object::{CONTROL, CPUS, SIGHTINGS, table_dir, table_pin},
        sys::RawLink,
    },
    plan::{BanKinds, Environment, Registry, TcSetup, View},
    policy::Policy,
};

pub const DEFAULT_SOURCES: u32 = 1 << 18;
pub const MAX_SOURCES: u32 = 1 << 24;

pub struct State {
    pub(super) dir: PathBuf,
    /// The program on the link. After a trial, it hands packets to the one in `generation`.
    pub program_id: u32,
    generation: u32,
    pub(crate) manifest: Manifest,
    pub table: Mapped<Group>,
    pub cpus: Mapped<Cpu>,
    control: Mapped<Control>,
    /// Absent before format 3.
    busy_slots: Option<Mapped<BusySlots>>,
    pub(super) logs: PinnedLogs,
}

impl State {
    pub(super) fn open(dir: &Path, program_id: u32) -> Result<Self> {
        // The manifest comes first, as it says whether the rest can be understood.
        let manifest = Manifest::open(&generation_dir(dir, program_id))?;
        let Some(trial) = manifest.trial.filter(|trial| clock::now() >= trial.ends) else {
            return Self::with_manifest(dir, program_id, manifest);
        };
        Ok(Self { program_id, ..Self::open(dir, trial.fallback)? })
    }

    pub(super) fn with_manifest(dir: &Path, program_id: u32, manifest: Manifest) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            program_id,
            generation: program_id,
            logs: PinnedLogs::open(dir, manifest.logs)?,
            busy_slots: (manifest.format >= 3)
                .then(|| Mapped::open(&dir.join(SIGHTINGS.1)))
                .transpose()?,
            table: Mapped::open(&table_pin(dir, &manifest.environment))?,
            manifest,
            cpus: Mapped::open(&dir.join(CPUS.1))?,
            control: Mapped::open(&dir.join(CONTROL.1))?,
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.manifest.policy
    }

    /// The id of the program that decides packets now.
    pub fn deciding_program(&self) -> u32 {
        self.generation
    }

    /// Removes the pins that only other programs needed.
    pub(super) fn sweep(&self) -> Result<()> {
        let Manifest { environment, logs, trial, .. } = &self.manifest;
        let programs =
            [self.program_id, self.generation].into_iter().chain(trial.map(|trial| trial.fallback));
        let mut needed: Vec<_> = programs.map(|id| generation_dir(&self.dir, id)).collect();
        needed.extend([pool_dir(&self.dir, *logs), table_dir(&self.dir, environment)]);
        keep_only(&self.dir, &needed)?;
        if environment.is_resized {
            let first =
                table_pin(&self.dir, &Environment { is_resized: false, ..environment.clone() });
            if_present(std::fs::remove_file(first))?;
        }
        Ok(())
    }

    /// Whether an earlier release loaded the program, which then lacks this one's features.
    pub fn is_outdated(&self) -> bool {
        self.manifest.format < FORMAT
    }

    pub fn view(&self) -> View<'_> {
        let Manifest { policy, registry, environment, .. } = &self.manifest;
        View {
            policy,
            registry,
            environment,
            table: &self.table,
            cpus: &self.cpus,
            busy_slots: self.busy_slots.as_deref().unwrap_or_default(),
            logs: self.logs.slices(),
        }
    }

    /// Whether this is still the policy in force, found out much faster than by opening it again.
    pub fn is_in_force(&self) -> bool {
        let facts = RawLink::open(&link_pin(&self.dir)).and_then(|link| link.facts());
        facts.is_ok_and(|link| link.has_device && link.program_id == self.program_id)
            && self.trial_left() != Some(Duration::ZERO)
    }

    /// How long the policy has left, if it is on trial.
    pub fn trial_left(&self) -> Option<Duration> {
        self.manifest
            .trial
            .map(|trial| Duration::from_nanos(trial.ends.saturating_sub(clock::now())))
    }

    pub fn bans(&self) -> Result<Bans> {
        Bans::open(&self.dir)
    }

    pub fn control(&self) -> &Control {
        &self.control[0]
    }

    pub fn tick(&self) -> Duration {
        self.manifest.environment.tick
    }

    pub fn slots(&self) -> u32 {
        self.manifest.environment.slots()
    }
}

/// The manifest of an interface that has never had a policy.
pub(super) fn blank_manifest(max_sources: u32, has_ethernet: bool) -> Result<Manifest> {
    let environment = Environment::new(max_sources, has_ethernet, random_words()?, clock::tick());
    let (policy, registry) = (Policy::default(), Registry::default());
    Ok(Manifest {
        format: FORMAT,
        attached_at: SystemTime::now(),
        environment,
        policy,
        registry,
        bans: BanKinds::default(),
        trial: None,
        logs: Pool::default(),
        tc_setup: TcSetup::default(),
        turn: 0,
    })
}

pub fn random_words<const N: usize>() -> Result<[u64; N]> {
    let mut words = [0u64; N];
    rustix::rand::getrandom(
        bytemuck::bytes_of_mut(&mut words),
        rustix::rand::GetRandomFlags::empty(),
    )?;
    Ok(words)
}
