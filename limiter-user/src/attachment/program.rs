//! Loads the data path, specialised for one policy, over an interface's pinned state.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, bail};
use aya::programs::{SchedClassifier, Xdp};
use limiter_common::layout::{
    control::{Control, Switch},
    key::stir,
    log::Pool,
};

use super::{
    Root, TimeSource,
    connections::WarmUp,
    state::{State, blank_manifest, new_environment},
};
use crate::{
    bans::{Bans, Uptime},
    counters::Totals,
    digest::digest,
    kernel::bpf::{
        accounts::Roster,
        clock, known,
        loaded::{Entry, Loaded, loaded_dir},
        logs::PinnedLogs,
        manifest::{Manifest, Shape, Trial, generation_dir},
        mapped::Mapped,
        object, programs,
    },
    plan::{BanTerms, Environment, FloodMemory, Hook, Plan, Registry, TcSetup},
    policy::{Direction, Policy, Provenance},
};

/// The program after a trial keeps the trial's rates for this long, as it takes over on a clock
/// that is a tick behind.
const HANDOVER: Duration = Duration::from_millis(100);

/// Exists if the kernel was built with IPsec.
const IPSEC_SETTING: &str = "/proc/sys/net/core/xfrm_acq_expires";

impl TimeSource {
    pub(super) fn now(self, state: &State) -> u64 {
        match self {
            Self::Kernel => clock::now(),
            Self::Scripted => state.control().scripted_now.get(),
        }
    }
}

/// The ways past work that change no verdict.
#[derive(Clone, Copy, Debug)]
pub struct Shortcuts {
    pub hot_route: bool,
    pub drop_cache: bool,
}

impl Shortcuts {
    pub const ALL: Self = Self { hot_route: true, drop_cache: true };
}

/// A policy to load, and on what terms.
pub struct Change {
    pub policy: Policy,
    /// Nothing keeps that of the present policy.
    pub provenance: Option<Provenance>,
    /// The present policy returns after this long, unless the new one is confirmed.
    pub trial: Option<Duration>,
    /// Loads programs even if those in force would do.
    pub is_upgrade: bool,
    /// Off only for tests, which hold the routes to the same verdicts.
    pub shortcuts: Shortcuts,
    /// Gives the program an empty table of this size, for [`super::resize`] to fill.
    pub max_sources: Option<u32>,
    /// Such bans are in force, and need connections to be tracked whatever the policy.
    pub has_narrow_bans: bool,
    /// For an attachment of an earlier release, which has none of its own.
    pub recent_words: Option<u32>,
}

impl Change {
    pub(super) fn tc_setup(&self, earlier: &Manifest) -> TcSetup {
        let of = |policy| TcSetup::of(policy, &earlier.environment);
        let others = [
            self.trial.map(|_| of(&earlier.policy)),
            self.has_narrow_bans.then(TcSetup::for_narrow_bans),
        ];
        others.into_iter().flatten().fold(of(&self.policy), TcSetup::union)
    }
}

impl From<&Policy> for Change {
    fn from(policy: &Policy) -> Self {
        policy.clone().into()
    }
}

impl From<Policy> for Change {
    fn from(policy: Policy) -> Self {
        Self {
            policy,
            provenance: None,
            trial: None,
            is_upgrade: false,
            shortcuts: Shortcuts::ALL,
            max_sources: None,
            has_narrow_bans: false,
            recent_words: None,
        }
    }
}

/// One policy's programs, loaded and in their places. No packet sees them until they take over.
pub struct Program {
    /// The first decides incoming packets.
    hooks: Vec<(Hook, Loaded, Plan)>,
    /// They are the programs in force, and only their numbers are to change.
    pub(super) is_in_place: bool,
    pub state: State,
    pub(super) time: TimeSource,
    /// The generation that was in force when it was loaded.
    pub(super) follows: u32,
    /// Its registry before any clock was set.
    registry: Registry,
    /// For a policy that begins to track connections.
    pub(super) warm_up: Option<WarmUp>,
    /// For a trial: its length, and the policy that returns after it.
    fallback: Option<(Duration, Box<Self>)>,
}

impl Program {
    /// Makes new state in `dir`, with this policy in force behind the root.
    pub fn first(
        dir: &Path,
        change: impl Into<Change>,
        max_sources: u32,
        has_ethernet: bool,
        time: TimeSource,
    ) -> Result<(Root, Self)> {
        Self::first_within(dir, change.into(), new_environment(max_sources, has_ethernet)?, time)
    }

    pub fn first_within(
        dir: &Path,
        change: Change,
        environment: Environment,
        time: TimeSource,
    ) -> Result<(Root, Self)> {
        let (mut root, mut program) =
            Self::load_first(dir, change, blank_manifest(environment), time)?;
        program.take_over_with(&mut root, |_| Ok(()))?;
        Ok((root, program))
    }

    /// Makes new state in `dir`, and puts nothing in force. What follows a trial passes everything.
    pub(super) fn load_first(
        dir: &Path,
        change: Change,
        mut blank: Manifest,
        time: TimeSource,
    ) -> Result<(Root, Self)> {
        let root = match blank.environment.is_tc_mode {
            true => Root::load_anchor(dir)?,
            false => Root::load(dir, time)?,
        };
        // Having no rules is not enough: bans, malformed frames and floods of ARP need none.
        blank.policy.dry_run = true;
        let program = Self::load(dir, root.id, &blank, change, None, time)?;
        Ok((root, program))
    }

    /// Continues the buckets, counters and bans of `state` under another policy.
    pub fn next(state: &State, change: Change, time: TimeSource) -> Result<Self> {
        Self::load(&state.dir, state.program_id, &state.manifest, change, None, time)
    }

    /// Does at once what `fallback` would do after the trial of `state`.
    pub(super) fn returning(state: &State, fallback: &Manifest, change: Change) -> Result<Self> {
        let trial = &state.manifest;
        let time = TimeSource::Kernel;
        Self::load(&state.dir, state.program_id, trial, change, Some(&fallback.registry), time)
    }

    pub fn xdp(&mut self) -> Result<&mut Xdp> {
        match &mut self.hooks[0].1.entry {
            Entry::Xdp(program) => Ok(program),
            Entry::Tc(_) => bail!("tc mode has no XDP program"),
        }
    }

    pub fn tc(&mut self, way: Direction) -> Option<&mut SchedClassifier> {
        self.hooks.iter_mut().find_map(|(hook, loaded, _)| match &mut loaded.entry {
            Entry::Tc(program) if hook.direction() == way => Some(program),
            _ => None,
        })
    }

    /// With the registry from `before_trial`, the earlier policy counts as a trial that has failed.
    pub(super) fn load(
        dir: &Path,
        root_id: u32,
        earlier: &Manifest,
        change: Change,
        before_trial: Option<&Registry>,
        time: TimeSource,
    ) -> Result<Self> {
        let stored = Bans::open(dir, earlier)?;
        if before_trial.is_none() {
            stored.forget_void()?;
        }
        let now = if time == TimeSource::Kernel { Uptime::now() } else { Uptime(0) };
        let mut terms = stored.terms(now)?;
        // The earlier policy goes on banning until this one takes over.
        terms
            .shapes
            .extend([&change.policy, &earlier.policy].into_iter().flat_map(BanTerms::shapes_of));
        let policies = [Some(&change.policy), change.trial.map(|_| &earlier.policy)];
        let mut environment =
            earlier.environment.resized(change.max_sources.unwrap_or(earlier.environment.slots()));
        let is_of_earlier_release = environment.flood_memory.recent_words == 0;
        if is_of_earlier_release {
            let usual = FloodMemory::for_table(environment.slots()).recent_words;
            environment.flood_memory.recent_words = change.recent_words.unwrap_or(usual);
        }
        let pools = policies.iter().flatten().map(|policy| environment.pool_for(policy));
        let logs = pools.fold(Pool::default(), |a, b| Pool {
            sets: a.sets.max(b.sets),
            length: a.length.max(b.length),
        });
        let tc_setup = change.tc_setup(earlier);
        let follows =
            Switch(Mapped::<Control>::open(&dir.join(object::CONTROL.1))?[0].switch.get());
        // A trial's successor has the next number already.
        let last =
            follows.generation().max(earlier.generation + u32::from(earlier.trial.is_some()));
        let manifest = |policy: Policy, generation: u32| {
            let registry = earlier.registry.successor(&policy);
            let environment = environment.clone();
            Manifest {
                attached_at: earlier.attached_at,
                environment,
                policy,
                provenance: earlier.provenance.clone(),
                registry,
                bans: terms.clone(),
                trial: None,
                logs,
                tc_setup,
                generation,
                program_id: None,
                shape: None,
                failed_trial: None,
            }
        };
        let roster = Roster::enrol(dir, &change.policy, &earlier.policy)?;
        let reusable = Some(earlier).filter(|_| !change.is_upgrade);
        let verified = |mut manifest: Manifest, trial| {
            let numbers = roster.numbers(&manifest.policy)?;
            manifest.bans =
                BanTerms { trial, failed_trial: manifest.failed_trial, ..manifest.bans };
            let plans = plans_of(&manifest, &numbers, time, change.shortcuts);
            let program = Self::verified(dir, root_id, manifest, plans, reusable, time)?;
            anyhow::Ok(Self { follows: earlier.generation, ..program })
        };
        let mut next = manifest(change.policy, last + 1);
        next.provenance = change.provenance.unwrap_or(next.provenance);
        if let Some(registry) = before_trial {
            next.registry = registry.successor(&next.policy).resuming_after(&earlier.registry);
            next.failed_trial = Some(earlier.generation);
        }
        let mut program = verified(next, change.trial.map(|_| last + 1))?;
        if let Some(duration) = change.trial {
            let fallback = verified(
                Manifest {
                    failed_trial: Some(last + 1),
                    ..manifest(earlier.policy.clone(), last + 2)
                },
                None,
            )?;
            program.fallback = Some((duration, Box::new(fallback)));
        }
        if !program.is_in_place || !program.state.control().has_whole_ban_filter() {
            program.state.bans()?.rebuild_filter(now)?;
        }
        if is_of_earlier_release {
            known::rebuild_filter(dir)?;
        }
        if logs != earlier.logs {
            let now = time.now(&program.state);
            program.state.logs.take_over(&PinnedLogs::open(dir, earlier.logs)?, now);
        }
        if tc_setup.tracking > earlier.tc_setup.tracking && time == TimeSource::Kernel {
            program.warm_up = WarmUp::prepare(&program.state)?;
        }
        Ok(program)
    }

    /// After the takeover. It takes a moment if the policy has begun to track connections.
    pub(super) fn warm_up(&mut self) {
        if let Some(warm_up) = self.warm_up.take() {
            warm_up.finish();
        }
    }

    /// Everything that takes long, so that little is left once the clocks are set.
    fn verified(
        dir: &Path,
        root_id: u32,
        mut manifest: Manifest,
        plans: Vec<(Hook, Plan)>,
        in_force: Option<&Manifest>,
        time: TimeSource,
    ) -> Result<Self> {
        let generation = manifest.generation;
        let shapes = Vec::from_iter(plans.iter().map(|(_, plan)| plan.shape()));
        let digest = digest(&(object::SOURCES, shapes));
        let kept = in_force.filter(|earlier| {
            earlier.shape.is_some_and(|shape| shape.digest == digest)
                && earlier.bans.covers(&manifest.bans)
        });
        let is_in_place = kept.is_some();
        let shape = kept.and_then(|earlier| earlier.shape).unwrap_or(Shape { digest, generation });
        if let Some(earlier) = kept {
            manifest.bans = earlier.bans.clone();
        }
        let pins = loaded_dir(dir, shape.generation);
        let mut hooks = Vec::new();
        for (hook, mut plan) in plans {
            // The entry of a datagram names its rule by position, so other programs must not find it.
            plan.settings.datagram_seed = stir(plan.settings.datagram_seed, generation.into());
            let loaded = match is_in_place {
                true => Loaded::open(&pins, hook)?,
                false => Loaded::new(dir, &pins, &manifest.environment, &plan, hook)?,
            };
            hooks.push((hook, loaded, plan));
        }
        manifest.shape = Some(shape);
        manifest.program_id = Some(hooks[0].1.general_id);
        fs::create_dir(generation_dir(dir, generation))?;
        manifest.pin_lists(&generation_dir(dir, generation))?;

        let mut state = State::with_manifest(dir, root_id, manifest)?;
        let totals = Totals::read(&state.cpus);
        for rule in state.manifest.registry.rules.iter_mut().filter(|rule| rule.is_new) {
            rule.baseline = totals.row(rule.row);
            rule.dry_baseline = totals.dry_row(rule.row);
        }
        state.manifest.registry.fill_new_buckets(state.view().table, time.now(&state));
        let registry = state.manifest.registry.clone();
        let program = Self {
            hooks,
            is_in_place,
            state,
            time,
            follows: 0,
            registry,
            warm_up: None,
            fallback: None,
        };
        program.put_in_places()?;
        Ok(program)
    }

    /// Where the root and the dispatchers look for this generation's programs.
    fn put_in_places(&self) -> Result<()> {
        let State { dir, manifest, .. } = &self.state;
        let program = |is_wanted: &dyn Fn(Hook) -> bool| {
            let found = self.hooks.iter().find(|(hook, ..)| is_wanted(*hook));
            found.map(|(_, loaded, _)| loaded.fd()).transpose()
        };
        programs::set_xdp(dir, manifest.generation, program(&|hook| hook == Hook::Xdp)?)?;
        for way in Direction::WAYS {
            let tc = program(&|hook| hook.is_in_tc() && hook.direction() == way)?;
            programs::set_tc(dir, manifest.generation, way, tc)?;
        }
        Ok(())
    }

    /// Sets the clocks and the end of any trial, and pins the manifest. It can be repeated.
    pub(super) fn start(&mut self, switch_at: u64) -> Result<()> {
        self.warm_up.iter().for_each(WarmUp::begin);
        self.start_from(self.registry.clone(), switch_at)
    }

    fn start_from(&mut self, mut registry: Registry, switch_at: u64) -> Result<()> {
        registry.start(switch_at);
        if let Some((duration, fallback)) = &mut self.fallback {
            let ends = switch_at + duration.as_nanos() as u64;
            let resumed = fallback.registry.resuming_after(&registry);
            fallback.start_from(resumed, ends + HANDOVER.as_nanos() as u64)?;
            let fallback = fallback.state.manifest.generation;
            self.state.manifest.trial = Some(Trial { ends, fallback });
        }
        let in_force = Switch(self.state.control().switch.get()).plans();
        for (_, loaded, plan) in &mut self.hooks {
            plan.set_clocks(&registry);
            // New programs get both sets, so that the switch may say either.
            for index in (0..2).filter(|index| !self.is_in_place || *index != in_force) {
                loaded.write_plans(index, &plan.plans)?;
            }
        }
        let manifest = &mut self.state.manifest;
        manifest.registry = registry;
        manifest.pin(&generation_dir(&self.state.dir, manifest.generation))
    }
}

/// One for each hook that the policy needs a program at.
fn plans_of(
    manifest: &Manifest,
    customer_numbers: &[u32],
    time: TimeSource,
    shortcuts: Shortcuts,
) -> Vec<(Hook, Plan)> {
    let Manifest { policy, registry, environment, bans, logs, tc_setup, .. } = manifest;
    let plan_for = |hook: Hook| {
        let mut plan = Plan::new(policy, registry, environment, bans, *logs, hook);
        if hook != Hook::Tracker {
            plan.add_customers(policy, customer_numbers, hook.direction());
        }
        plan.settings.scripted_clock = time == TimeSource::Scripted;
        plan.settings.has_ipsec = Path::new(IPSEC_SETTING).exists();
        plan.track(tc_setup.tracking);
        plan.settings.has_hot_route &= shortcuts.hot_route;
        plan.settings.has_drop_cache &= shortcuts.drop_cache;
        (hook, plan)
    };
    Hook::all_for(policy, environment, tc_setup.tracking).map(plan_for).collect()
}
