//! One interface's buckets, counters and policy, opened from their pins.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail};
use limiter_common::{
    layout::{
        busy_slots::BusySlots,
        control::{Control, GENERATIONS, Switch},
        log::Pool,
        slot::Group,
        word::Word,
    },
    pipeline::switch,
    table::TableSlice,
};

use super::{
    format::require_readable,
    pins::{PinDir, keep_only, link_pin, live_link},
};
use crate::{
    bans::Bans,
    counters::Cpus,
    kernel::bpf::{
        accounts::{Accounts, Roster},
        clock,
        connections::{Connections, room_dir},
        cpus,
        known::PinnedKnown,
        loaded::loaded_dir,
        logs::{PinnedLogs, pool_dir},
        manifest::{Manifest, RootManifest, Trial, generation_dir, program_dir},
        mapped::Mapped,
        object::{BUSY_SLOTS, COLLATERAL_DROPS, CONTROL, table_dir, table_pin},
        programs,
        sharing::PinnedSharing,
        survey::PinnedSurvey,
        sys::RawLink,
    },
    plan::{BanTerms, Environment, Registry, TcSetup, View},
    policy::{Policy, Provenance},
};

pub const DEFAULT_SOURCES: u32 = 1 << 18;
pub const MAX_SOURCES: u32 = 1 << 24;

pub struct State {
    pub(super) dir: PathBuf,
    /// The program on the interface.
    pub program_id: u32,
    pub(crate) manifest: Manifest,
    table: Mapped<Group>,
    collateral_drops: Mapped<Word>,
    sharing: Option<PinnedSharing>,
    known: Option<PinnedKnown>,
    survey: Option<PinnedSurvey>,
    pub cpus: Cpus,
    control: Mapped<Control>,
    busy_slots: Mapped<BusySlots>,
    pub(super) logs: PinnedLogs,
}

impl State {
    pub(super) fn open(dir: &Path, program_id: u32) -> Result<Self> {
        // The format comes first, as it says whether the rest can be understood.
        let root = RootManifest::open(&program_dir(dir, program_id))?;
        require_readable(root.format, dir)?;
        let control = Mapped::<Control>::open(&dir.join(CONTROL.1))?;
        let in_force = || generation_in_force(&control[0]).max(root.first_generation);
        loop {
            let generation = in_force();
            let state = Manifest::open(&generation_dir(dir, generation))
                .and_then(|manifest| Self::with_manifest(dir, program_id, manifest));
            // Readers take no lock, so a change may have removed the pins meanwhile.
            if state.is_ok() || in_force() == generation {
                return state;
            }
        }
    }

    pub(super) fn with_manifest(dir: &Path, program_id: u32, manifest: Manifest) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            program_id,
            logs: PinnedLogs::open(dir, manifest.logs)?,
            busy_slots: Mapped::open(&dir.join(BUSY_SLOTS.1))?,
            table: Mapped::open(&table_pin(dir, &manifest.environment))?,
            collateral_drops: Mapped::open(
                &table_dir(dir, &manifest.environment).join(COLLATERAL_DROPS.1),
            )?,
            sharing: PinnedSharing::open(dir)?,
            known: PinnedKnown::open(dir)?,
            survey: PinnedSurvey::open(dir)?,
            manifest,
            cpus: cpus::open(dir)?,
            control: Mapped::open(&dir.join(CONTROL.1))?,
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.manifest.policy
    }

    pub fn provenance(&self) -> &Provenance {
        &self.manifest.provenance
    }

    /// Rises with each change of policy.
    pub fn generation(&self) -> u32 {
        self.manifest.generation
    }

    /// The id of the program that runs the general route now.
    pub fn deciding_program(&self) -> u32 {
        self.manifest.program_id.unwrap_or(self.program_id)
    }

    /// Unloads the programs of other policies, and removes the pins that only they needed.
    pub fn sweep(&self) -> Result<()> {
        let Manifest { environment, logs, trial, generation, shape, tc_setup, .. } = &self.manifest;
        // The switch is behind if a trial has ended with no packet since, or an attach was killed.
        let seen = self.control().switch.get();
        if Switch(seen).generation() < *generation {
            self.control().switch.replace(seen, (*generation).into());
        }
        // Going by any other state than that in force would remove the pins of the one that is.
        if Switch(seen).generation() > trial.map_or(*generation, |trial| trial.fallback) {
            bail!("the policy has changed meanwhile");
        }
        for later in 1 + u32::from(trial.is_some())..GENERATIONS {
            programs::clear(&self.dir, generation + later, *generation)?;
        }
        let mut needed = vec![
            program_dir(&self.dir, self.program_id),
            generation_dir(&self.dir, *generation),
            pool_dir(&self.dir, *logs),
            table_dir(&self.dir, environment),
        ];
        needed.extend(shape.map(|shape| loaded_dir(&self.dir, shape.generation)));
        needed.extend(tc_setup.tracking.rooms().iter().map(|room| room_dir(&self.dir, *room)));
        if let Some(Trial { fallback, .. }) = *trial {
            needed.extend([generation_dir(&self.dir, fallback), loaded_dir(&self.dir, fallback)]);
        }
        Ok(keep_only(&self.dir, &needed)?)
    }

    pub fn view(&self) -> View<'_> {
        let Manifest { policy, registry, environment, .. } = &self.manifest;
        View {
            policy,
            registry,
            environment,
            table: TableSlice { groups: &self.table, collateral_drops: &self.collateral_drops },
            cpus: &self.cpus,
            busy_slots: &self.busy_slots,
            logs: self.logs.slices(),
            sharing: self.sharing.as_ref().map(PinnedSharing::view),
            known: self.known.as_ref().map(PinnedKnown::view),
            survey: self.survey.as_ref().map(PinnedSurvey::view),
        }
    }

    /// Whether this is still the policy in force, found out much faster than by opening it again.
    pub fn is_in_force(&self) -> bool {
        let link = live_link(&link_pin(&self.dir)).ok().flatten();
        link.is_some_and(|link| link.program_id == self.program_id)
            && self.trial_left() != Some(Duration::ZERO)
            && generation_in_force(self.control()) <= self.manifest.generation
    }

    /// False if an `attach` was killed just before it set the switch, which tc dispatchers go by.
    pub(super) fn is_switched_on(&self) -> bool {
        generation_in_force(self.control()) >= self.manifest.generation
    }

    /// How long the policy has left, if it is on trial.
    pub fn trial_left(&self) -> Option<Duration> {
        self.manifest
            .trial
            .map(|trial| Duration::from_nanos(trial.ends.saturating_sub(clock::now())))
    }

    pub fn bans(&self) -> Result<Bans> {
        Bans::open(&self.dir, &self.manifest)
    }

    /// Nothing, unless connections are tracked.
    pub fn connections(&self) -> Result<Option<Connections>> {
        Connections::open(&self.dir, self.manifest.tc_setup.tracking)
    }

    /// With the number of each of the policy's customers.
    pub fn accounts(&self) -> Result<(Accounts, Vec<u32>)> {
        Ok((Accounts::open(&self.dir)?, Roster::open(&self.dir)?.numbers(self.policy())?))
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

impl PinDir {
    pub fn state(&self) -> Result<State> {
        State::open(&self.path, self.program_id()?)
    }

    /// The same, once the link is on no device.
    pub fn last_state(&self) -> Result<State> {
        State::open(&self.path, RawLink::open(&link_pin(&self.path))?.facts()?.program_id)
    }
}

fn generation_in_force(control: &Control) -> u32 {
    switch::after_deadlines(control, Switch(control.switch.get()), clock::now()).generation()
}

pub(super) fn new_environment(max_sources: u32, has_ethernet: bool) -> Result<Environment> {
    Ok(Environment::new(max_sources, has_ethernet, random_words()?, clock::tick()))
}

/// The manifest of an interface that has never had a policy.
pub(super) fn blank_manifest(environment: Environment) -> Manifest {
    let policy = Policy::default();
    let registry = Registry::default();
    Manifest {
        attached_at: SystemTime::now(),
        environment,
        policy,
        provenance: Provenance::default(),
        registry,
        bans: BanTerms::default(),
        trial: None,
        logs: Pool::default(),
        tc_setup: TcSetup::default(),
        generation: 0,
        program_id: None,
        shape: None,
        failed_trial: None,
    }
}

pub fn random_words<const N: usize>() -> Result<[u64; N]> {
    let mut words = [0u64; N];
    rustix::rand::getrandom(
        bytemuck::bytes_of_mut(&mut words),
        rustix::rand::GetRandomFlags::empty(),
    )?;
    Ok(words)
}
