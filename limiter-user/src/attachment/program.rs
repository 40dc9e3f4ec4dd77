//! Loads the data path, specialised for one policy, over an interface's pinned state.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{SchedClassifier, Xdp},
};
use limiter_common::layout::{
    control::{Control, Switch},
    key::stir,
    log::Pool,
};

use super::{
    Root, reply_ports,
    state::{State, blank_manifest},
};
use crate::{
    bans::{Bans, Uptime},
    counters::Totals,
    kernel::bpf::{
        accounts::Roster,
        clock,
        logs::PinnedLogs,
        manifest::{Manifest, Trial, generation_dir},
        mapped::Mapped,
        object::{self, POLICY_PROGRAM},
        programs,
    },
    plan::{BanKinds, BanTerms, Hook, Plan, Registry, TcSetup},
    policy::{Direction, Policy, Provenance},
};

/// The program after a trial keeps the trial's rates for this long, as it takes over on a clock
/// that is a tick behind.
const HANDOVER: Duration = Duration::from_millis(100);

const TC_PROGRAM: &str = "limiter_tc";

/// Exists if the kernel was built with IPsec.
const IPSEC_SETTING: &str = "/proc/sys/net/core/xfrm_acq_expires";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeSource {
    Kernel,
    /// Whatever a test writes to [`State::control`].
    Scripted,
}

impl TimeSource {
    pub(super) fn now(self, state: &State) -> u64 {
        match self {
            Self::Kernel => clock::now(),
            Self::Scripted => state.control().scripted_now.get(),
        }
    }
}

/// A policy to load, and on what terms.
pub struct Change {
    pub policy: Policy,
    /// Nothing keeps that of the present policy.
    pub provenance: Option<Provenance>,
    /// The present policy returns after this long, unless the new one is confirmed.
    pub trial: Option<Duration>,
    /// Look for manual bans even if there are none yet.
    pub expects_ban: bool,
    /// Gives the program an empty table of this size, for [`super::resize`] to fill.
    pub max_sources: Option<u32>,
}

impl Change {
    pub(super) fn tc_setup(&self, earlier: &Manifest) -> TcSetup {
        let of = |policy| TcSetup::of(policy, &earlier.environment);
        of(&self.policy).union(self.trial.map(|_| of(&earlier.policy)).unwrap_or_default())
    }
}

impl From<Policy> for Change {
    fn from(policy: Policy) -> Self {
        Self { policy, provenance: None, trial: None, expects_ban: false, max_sources: None }
    }
}

/// One policy's programs, loaded and in their places. No packet sees them until they take over.
pub struct Program {
    /// Absent in tc mode.
    xdp: Option<(Ebpf, Plan)>,
    tc: Vec<(Direction, Ebpf, Plan)>,
    pub state: State,
    pub(super) time: TimeSource,
    /// The generation that was in force when it was loaded.
    pub(super) follows: u32,
    /// Its registry before any clock was set.
    registry: Registry,
    /// For a trial: its length, and the policy that returns after it.
    fallback: Option<(Duration, Box<Self>)>,
}

impl Program {
    /// Makes new state in `dir`, with this policy in force behind the root.
    pub fn first(
        dir: &Path,
        policy: &Policy,
        max_sources: u32,
        has_ethernet: bool,
        time: TimeSource,
    ) -> Result<(Root, Self)> {
        let blank = blank_manifest(max_sources, has_ethernet)?;
        let (mut root, mut program) = Self::load_first(dir, policy.clone().into(), blank, time)?;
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
    pub(super) fn returning(state: &State, fallback: &Manifest) -> Result<Self> {
        let provenance = Some(fallback.provenance.clone());
        let change = Change { provenance, expects_ban: true, ..fallback.policy.clone().into() };
        let (trial, time) = (&state.manifest, TimeSource::Kernel);
        Self::load(&state.dir, state.program_id, trial, change, Some(&fallback.registry), time)
    }

    pub fn xdp(&mut self) -> Result<&mut Xdp> {
        let (ebpf, _) = self.xdp.as_mut().context("tc mode has no XDP program")?;
        object::xdp(ebpf, POLICY_PROGRAM)
    }

    pub fn tc(&mut self, way: Direction) -> Result<Option<&mut SchedClassifier>> {
        let found = self.tc.iter_mut().find(|(its, ..)| *its == way);
        found.map(|(_, ebpf, _)| object::classifier(ebpf, TC_PROGRAM)).transpose()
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
        if earlier.failed_trial.is_some() {
            stored.forget_failed_trial()?;
        }
        let now = if time == TimeSource::Kernel { Uptime::now() } else { Uptime(0) };
        let mut terms = stored.terms(now)?;
        // Neither program of a trial can be reloaded, so both must be ready for a ban.
        terms.manual |= change.expects_ban || change.trial.is_some();
        // The earlier policy goes on banning until this one takes over.
        terms
            .shapes
            .extend([&change.policy, &earlier.policy].into_iter().flat_map(BanTerms::shapes_of));
        let bans = BanKinds { manual: terms.manual, automatic: !terms.shapes.is_empty() };
        let policies = [Some(&change.policy), change.trial.map(|_| &earlier.policy)];
        let environment =
            earlier.environment.resized(change.max_sources.unwrap_or(earlier.environment.slots()));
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
            let (registry, environment) =
                (earlier.registry.successor(&policy), environment.clone());
            Manifest {
                attached_at: earlier.attached_at,
                environment,
                policy,
                provenance: earlier.provenance.clone(),
                registry,
                bans,
                trial: None,
                logs,
                tc_setup,
                generation,
                program_id: None,
                shape: Some(0),
                failed_trial: None,
            }
        };
        let roster = Roster::enrol(dir, &change.policy, &earlier.policy)?;
        let verified = |manifest: Manifest, trial| {
            let numbers = roster.numbers(&manifest.policy)?;
            let terms = BanTerms { trial, failed_trial: manifest.failed_trial, ..terms.clone() };
            let program = Self::verified(dir, root_id, manifest, &terms, &numbers, time)?;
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
        program.state.bans()?.rebuild_filter(now)?;
        if logs != earlier.logs {
            let now = time.now(&program.state);
            program.state.logs.take_over(&PinnedLogs::open(dir, earlier.logs)?, now);
        }
        Ok(program)
    }

    /// Everything that takes long, so that little is left once the clocks are set.
    fn verified(
        dir: &Path,
        root_id: u32,
        mut manifest: Manifest,
        bans: &BanTerms,
        customer_numbers: &[u32],
        time: TimeSource,
    ) -> Result<Self> {
        let load = |hook| {
            let Manifest { policy, registry, environment, logs, .. } = &manifest;
            let mut plan = Plan::new(policy, registry, environment, bans, *logs, hook);
            plan.add_customers(policy, customer_numbers, hook.direction());
            plan.settings.scripted_clock = time == TimeSource::Scripted;
            plan.settings.datagram_seed =
                stir(plan.settings.datagram_seed, manifest.generation.into());
            plan.settings.has_ipsec = Path::new(IPSEC_SETTING).exists();
            plan.settings.reply_ports = reply_ports::read(policy, hook)?;
            object::load(dir, environment, &plan).map(|ebpf| (ebpf, plan))
        };
        let (is_tc_mode, generation) = (manifest.environment.is_tc_mode, manifest.generation);
        let mut xdp = (!is_tc_mode).then(|| load(Hook::Xdp)).transpose()?;
        let (setup, mut tc) = (TcSetup::of(&manifest.policy, &manifest.environment), Vec::new());
        for way in Direction::WAYS.into_iter().filter(|way| setup.has(*way)) {
            let hook =
                if is_tc_mode && way.is_ingress() { Hook::TcInPlaceOfXdp } else { Hook::Tc(way) };
            let (ebpf, plan) = load(hook)?;
            tc.push((way, ebpf, plan));
        }
        let deciding = match &mut xdp {
            Some((ebpf, _)) => {
                let loaded = object::xdp(ebpf, POLICY_PROGRAM)?;
                programs::set_xdp(dir, generation, Some(loaded.fd()?))?;
                loaded.info()?
            }
            None => object::classifier(&mut tc[0].1, TC_PROGRAM)?.info()?,
        };
        manifest.program_id = Some(deciding.id());
        fs::create_dir(generation_dir(dir, generation))?;
        manifest.pin_lists(&generation_dir(dir, generation))?;

        let mut state = State::with_manifest(dir, root_id, manifest)?;
        let totals = Totals::read(&state.cpus);
        for rule in state.manifest.registry.rules.iter_mut().filter(|rule| rule.is_new) {
            rule.baseline = totals.row(rule.row);
        }
        state.manifest.registry.fill_new_buckets(state.view().table, time.now(&state));
        let registry = state.manifest.registry.clone();
        let mut program = Self { xdp, tc, state, time, follows: 0, registry, fallback: None };
        for way in Direction::WAYS {
            let loaded = program.tc(way)?.map(|loaded| &*loaded);
            programs::set_tc(dir, generation, way, loaded.map(|its| its.fd()).transpose()?)?;
        }
        Ok(program)
    }

    /// Sets the clocks and the end of any trial, and pins the manifest. It can be repeated.
    pub(super) fn start(&mut self, switch_at: u64) -> Result<()> {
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
        let tc = self.tc.iter_mut().map(|(_, ebpf, plan)| (ebpf, plan));
        for (ebpf, plan) in tc.chain(self.xdp.iter_mut().map(|(ebpf, plan)| (ebpf, plan))) {
            plan.set_clocks(&registry);
            object::write_plans(ebpf, &plan.plans)?;
        }
        let manifest = &mut self.state.manifest;
        manifest.registry = registry;
        manifest.pin(&generation_dir(&self.state.dir, manifest.generation))
    }
}
