//! Loads the data path, specialised for one policy, over an interface's pinned state.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, Map},
    programs::Xdp,
};
use bytemuck::Pod;
use limiter_common::{plan::Plans, table::RESERVED_GROUPS};

use super::{
    clock,
    manifest::{Manifest, generation_dir},
    mapped::Mapped,
    state::{CONTROL, CPUS, State, TABLE, blank_manifest},
};
use crate::{plan::Plan, policy::Policy};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/limiter.o");

pub(super) const PROGRAM_NAME: &str = "limiter";

/// New rates start this long after the clocks are written, by when the program is swapped in.
const SWAP_ALLOWANCE: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeSource {
    Kernel,
    /// Whatever a test writes to [`State::control`].
    Scripted,
}

/// A loaded program with its manifest pinned. No packet sees it until a link points at it.
pub struct Program {
    ebpf: Ebpf,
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
        Self::load(dir, &blank_manifest(max_sources, has_ethernet)?, policy, time)
    }

    /// Continues the buckets and counters of `state` under another policy.
    pub fn next(state: &State, policy: &Policy, time: TimeSource) -> Result<Self> {
        Self::load(&state.dir, &state.manifest, policy, time)
    }

    pub fn xdp(&self) -> Result<&Xdp> {
        Ok(self.ebpf.program(PROGRAM_NAME).context("the object has no XDP program")?.try_into()?)
    }

    pub fn xdp_mut(&mut self) -> Result<&mut Xdp> {
        xdp(&mut self.ebpf)
    }

    fn load(dir: &Path, earlier: &Manifest, policy: &Policy, time: TimeSource) -> Result<Self> {
        let ledger = earlier.ledger.successor(policy);
        let mut plan = Plan::new(policy, &ledger, &earlier.site);
        plan.settings.scripted_clock = (time == TimeSource::Scripted).into();
        let mut ebpf = load_object(dir, &plan)?;
        let program_id = xdp(&mut ebpf)?.info()?.id();
        fill(&ebpf, "WORDS", &plan.words)?;

        let manifest = Manifest { policy: policy.clone(), ledger, ..earlier.clone() };
        let mut state = State::with_manifest(dir, program_id, manifest)?;
        let switch_at = match time {
            TimeSource::Kernel => {
                // A command that was killed may have left its own change of rate still to come.
                clock::sleep_until(earlier.ledger.settled_at());
                clock::now() + SWAP_ALLOWANCE.as_nanos() as u64
            }
            TimeSource::Scripted => state.control().scripted_now.get(),
        };
        state.manifest.ledger.start(switch_at);
        plan.set_clocks(&state.manifest.ledger);
        write_plans(&mut ebpf, &plan.plans)?;

        let generation = generation_dir(dir, program_id);
        fs::create_dir(&generation)?;
        state.manifest.pin(&generation)?;
        Ok(Self { ebpf, state })
    }
}

fn load_object(dir: &Path, plan: &Plan) -> Result<Ebpf> {
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
    let mut loader = EbpfLoader::new();
    for (name, pin) in [TABLE, CPUS, CONTROL] {
        loader.map_pin_path(name, dir.join(pin));
    }
    let mut ebpf = loader
        .btf(None)
        .override_global("SETTINGS", bytemuck::bytes_of(&plan.settings), true)
        .map_max_entries(TABLE.0, RESERVED_GROUPS + plan.settings.groups)
        .map_max_entries(CPUS.0, cpus.try_into()?)
        .map_max_entries("WORDS", plan.words.len().try_into()?)
        .load(OBJECT)
        .context(
            "the kernel refused to make limiter's maps (is there memory for --max-sources?)",
        )?;
    xdp(&mut ebpf)?.load().context("the kernel refused limiter's program")?;
    Ok(ebpf)
}

fn xdp(ebpf: &mut Ebpf) -> Result<&mut Xdp> {
    Ok(ebpf.program_mut(PROGRAM_NAME).context("the object has no XDP program")?.try_into()?)
}

fn fill<T: Pod>(ebpf: &Ebpf, name: &str, entries: &[T]) -> Result<()> {
    let Some(Map::Array(map)) = ebpf.map(name) else {
        anyhow::bail!("the object has no array {name}")
    };
    Mapped::new(map)?.fill(entries);
    Ok(())
}

fn write_plans(ebpf: &mut Ebpf, plans: &Plans) -> Result<()> {
    let variables = ebpf.map_mut(".bss").context("the object has no variables")?;
    let bytes: &[u8; size_of::<Plans>()] = bytemuck::cast_ref(plans);
    Ok(Array::<_, [u8; size_of::<Plans>()]>::try_from(variables)?.set(0, bytes, 0)?)
}
