//! Loads the data path, specialised for one policy, over an interface's pinned state.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{SchedClassifier, Xdp},
};
use limiter_common::{layout::cpu::Control, table::logs::Pool};

use super::{
    state::{State, blank_manifest},
    tc_setup,
};
use crate::{
    counters::Totals,
    kernel::bpf::{
        Bans, clock,
        logs::PinnedLogs,
        manifest::{FORMAT, Manifest, Trial, generation_dir},
        mapped::Mapped,
        object::{self, Entry},
    },
    plan::{BanKinds, Hook, Plan, Registry, TcSetup},
    policy::{Direction, Policy},
};

/// New rates start this long after the clocks are written, by when the program is swapped in.
const SWAP_ALLOWANCE: Duration = Duration::from_millis(25);

/// The program after a trial keeps the trial's rates for this long, as it takes over on a clock
/// that is a tick behind.
const HANDOVER: Duration = Duration::from_millis(100);

const TC_PROGRAM: &str = "limiter_tc";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeSource {
    Kernel,
    /// Whatever a test writes to [`State::control`].
    Scripted,
}

impl TimeSource {
    fn now(self, state: &State) -> u64 {
        match self {
            Self::Kernel => clock::now(),
            Self::Scripted => state.control().scripted_now.get(),
        }
    }
}

/// A policy to load, and on what terms.
pub struct Change {
    pub policy: Policy,
    /// The present policy returns after this long, unless the new one is confirmed.
    pub trial: Option<Duration>,
    /// Look for manual bans even if there are none yet.
    pub expects_ban: bool,
    /// Gives the program an empty table of this size, for [`super::resize`] to fill.
    pub max_sources: Option<u32>,
}

impl Change {
    pub(super) fn tc_setup(&self, earlier: &Policy) -> TcSetup {
        let fallback = self.trial.map(|_| TcSetup::of(earlier)).unwrap_or_default();
        TcSetup::of(&self.policy).union(fallback)
    }
}

impl From<Policy> for Change {
    fn from(policy: Policy) -> Self {
        Self { policy, trial: None, expects_ban: false, max_sources: None }
    }
}

/// A loaded program with its manifest pinned. No packet sees it until a link points at it.
pub struct Program {
    ebpf: Ebpf,
    entry: Entry,
    plan: Plan,
    tc: Vec<(Direction, Ebpf, Plan)>,
    pub state: State,
}

impl Program {
    /// Makes new state in `dir`.
    pub fn first(
        dir: &Path,
        policy: &Policy,
        max_sources: u32,
        has_ethernet: bool,
        time: TimeSource,
    ) -> Result<Self> {
        Self::load(dir, &blank_manifest(max_sources, has_ethernet)?, policy.clone().into(), time)
    }

    /// Continues the buckets, counters and bans of `state` under another policy.
    pub fn next(state: &State, change: Change, time: TimeSource) -> Result<Self> {
        // A command that was killed may have left a table or a pool half filled.
        state.sweep()?;
        Self::load(&state.dir, &state.manifest, change, time)
    }

    pub fn xdp(&self) -> Result<&Xdp> {
        Ok(self
            .ebpf
            .program(self.entry.name())
            .context("the object has no XDP program")?
            .try_into()?)
    }

    pub fn xdp_mut(&mut self) -> Result<&mut Xdp> {
        self.entry.program(&mut self.ebpf)
    }

    pub fn tc(&mut self, way: Direction) -> Result<Option<&mut SchedClassifier>> {
        let found = self.tc.iter_mut().find(|(its, ..)| *its == way);
        found.map(|(_, ebpf, _)| object::classifier(ebpf, TC_PROGRAM)).transpose()
    }

    fn load(dir: &Path, earlier: &Manifest, change: Change, time: TimeSource) -> Result<Self> {
        let active =
            Bans::open(dir)?.kinds(if time == TimeSource::Kernel { clock::now() } else { 0 })?;
        let policies = [Some(&change.policy), change.trial.map(|_| &earlier.policy)];
        let bans = BanKinds {
            // Neither program of a trial can be reloaded, so both must be ready for a ban.
            manual: active.manual || change.expects_ban || change.trial.is_some(),
            automatic: active.automatic
                || policies.iter().flatten().any(|policy| policy.bans_automatically()),
        };
        let environment =
            earlier.environment.resized(change.max_sources.unwrap_or(earlier.environment.slots()));
        let pools = policies.iter().flatten().map(|policy| environment.pool_for(policy));
        let logs = pools.fold(Pool::default(), |a, b| Pool {
            sets: a.sets.max(b.sets),
            length: a.length.max(b.length),
        });
        let tc_setup = change.tc_setup(&earlier.policy);
        let last_turn = match dir.join(object::CONTROL.1) {
            pin if pin.exists() => Mapped::<Control>::open(&pin)?[0].turn.get(),
            _ => 0,
        };
        let last_turn = last_turn.max(earlier.turn + u64::from(earlier.trial.is_some()));
        let takes_turns = !tc_setup.union(earlier.tc_setup).is_empty();
        let manifest = |policy: Policy, turns_later: u64| {
            let (registry, environment) =
                (earlier.registry.successor(&policy), environment.clone());
            Manifest {
                format: FORMAT,
                attached_at: earlier.attached_at,
                environment,
                policy,
                registry,
                bans,
                trial: None,
                logs,
                tc_setup,
                turn: if takes_turns { last_turn + turns_later } else { 0 },
            }
        };
        let entry = if change.trial.is_some() { Entry::Trial } else { Entry::Plain };
        let mut program = Self::verified(dir, manifest(change.policy, 1), entry, time)?;
        let mut fallback = None;
        if let Some(duration) = change.trial {
            let earlier =
                Self::verified(dir, manifest(earlier.policy.clone(), 2), Entry::Plain, time)?;
            let generation = generation_dir(dir, program.state.program_id);
            object::set_fallback(&mut program.ebpf, earlier.xdp()?, &generation)?;
            fallback = Some((earlier, duration));
        }

        if logs != earlier.logs {
            let now = time.now(&program.state);
            program.state.logs.take_over(&PinnedLogs::open(dir, earlier.logs)?, now);
        }

        let registry = program.state.manifest.registry.clone();
        if time == TimeSource::Scripted {
            program.start(registry, time.now(&program.state), fallback.as_mut())?;
            return Ok(program);
        }
        // A command that was killed may have left its own change of rate still to come.
        clock::sleep_until(earlier.registry.settled_at());
        let mut allowance = SWAP_ALLOWANCE.as_nanos() as u64;
        loop {
            let switch_at = clock::now() + allowance;
            program.start(registry.clone(), switch_at, fallback.as_mut())?;
            if clock::now() + allowance / 2 < switch_at {
                return Ok(program);
            }
            allowance *= 4;
        }
    }

    /// Everything that takes long, so that little is left once the clocks are set.
    fn verified(dir: &Path, manifest: Manifest, entry: Entry, time: TimeSource) -> Result<Self> {
        let load = |hook| {
            let Manifest { policy, registry, environment, bans, logs, turn, .. } = &manifest;
            let mut plan = Plan::new(policy, registry, environment, *bans, *logs, hook);
            plan.settings.scripted_clock = (time == TimeSource::Scripted).into();
            plan.settings.turn = *turn;
            if entry == Entry::Trial {
                // The shortcut keeps debts outside the table, and the end of a trial could lose them.
                plan.settings.shortcut = Default::default();
            }
            object::load(dir, environment, &plan).map(|ebpf| (ebpf, plan))
        };
        let (mut ebpf, plan) = load(Hook::Xdp)?;
        entry.program(&mut ebpf)?.load().context("the kernel refused limiter's program")?;
        let ways =
            Direction::WAYS.into_iter().filter(|way| TcSetup::of(&manifest.policy).has(*way));
        let tc = ways
            .map(|way| load(Hook::Tc(way)).map(|(ebpf, plan)| (way, ebpf, plan)))
            .collect::<Result<_>>()?;
        let program_id = entry.program(&mut ebpf)?.info()?.id();
        let generation = generation_dir(dir, program_id);
        fs::create_dir(&generation)?;
        manifest.pin_lists(&generation)?;

        let mut state = State::with_manifest(dir, program_id, manifest)?;
        let totals = Totals::read(&state.cpus);
        for rule in state.manifest.registry.rules.iter_mut().filter(|rule| rule.is_new) {
            rule.baseline = totals.row(rule.row);
        }
        state.manifest.registry.fill_new_buckets(&state.table, time.now(&state));
        let turn = state.manifest.turn;
        let mut program = Self { ebpf, entry, plan, tc, state };
        for way in Direction::WAYS.into_iter().filter(|_| turn != 0) {
            tc_setup::set_hook(dir, turn, way, program.tc(way)?.as_deref())?;
        }
        Ok(program)
    }

    /// Sets the clocks and the end of any trial, and pins the manifest. It can be repeated.
    fn start(
        &mut self,
        mut registry: Registry,
        switch_at: u64,
        fallback: Option<&mut (Self, Duration)>,
    ) -> Result<()> {
        registry.start(switch_at);
        if let Some((fallback, duration)) = fallback {
            let ends = switch_at + duration.as_nanos() as u64;
            let resumed = fallback.state.manifest.registry.resuming_after(&registry);
            fallback.start(resumed, ends + HANDOVER.as_nanos() as u64, None)?;
            self.state.manifest.trial = Some(Trial { ends, fallback: fallback.state.program_id });
            self.plan.plans.trial_ends = ends;
        }
        let tc = self.tc.iter_mut().map(|(_, ebpf, plan)| (ebpf, plan));
        for (ebpf, plan) in tc.chain([(&mut self.ebpf, &mut self.plan)]) {
            plan.set_clocks(&registry);
            object::write_plans(ebpf, &plan.plans)?;
        }
        self.state.manifest.registry = registry;
        self.state.manifest.pin(&generation_dir(&self.state.dir, self.state.program_id))
    }
}
