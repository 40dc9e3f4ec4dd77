//! The programs of one shape of policy. They are pinned, so that a later policy which differs only
//! in its numbers can use them too.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, Map, MapData, ProgramArray},
    programs::{Program, ProgramFd, ProgramInfo, SchedClassifier, Xdp},
};
use aya_obj::programs::XdpAttachType;
use limiter_common::layout::{control, plan::Plans};

use super::object;
use crate::plan::{Environment, Hook, Plan};

const HOT_ROUTE: &str = "limiter_hot";
const SECOND_HALF: &str = "limiter_police";
const GENERAL_ROUTE: &str = "limiter_policy";
const TC_PROGRAM: &str = "limiter_tc";
const TRACKER: &str = "limiter_track";

/// Under the generation that they were loaded for.
pub fn loaded_dir(dir: &Path, generation: u32) -> PathBuf {
    dir.join(format!("loaded-{generation}"))
}

/// What one hook runs.
pub struct Loaded {
    pub entry: Entry,
    /// The program of the general route, which is the one that writes diagnostics.
    pub general_id: u32,
    plans: Array<MapData, [u8; size_of::<Plans>()]>,
}

pub enum Entry {
    Xdp(Xdp),
    Tc(SchedClassifier),
}

impl Loaded {
    /// Loads the programs over the state in `dir`, and pins them in `pins`.
    pub fn new(
        dir: &Path,
        pins: &Path,
        environment: &Environment,
        plan: &Plan,
        hook: Hook,
    ) -> Result<Self> {
        let mut ebpf = object::load(dir, environment, plan)?;
        fs::create_dir_all(pins)?;
        let program = program_pin(pins, hook);
        if hook.is_in_tc() {
            let name = if plan.settings.only_tracks { TRACKER } else { TC_PROGRAM };
            object::classifier(&mut ebpf, name)?.pin(program)?;
        } else if plan.settings.has_hot_route {
            load_side_by_side(&mut ebpf)?;
            pin_further_programs(&mut ebpf, &pins.join("routes"))?;
            object::xdp(&mut ebpf, GENERAL_ROUTE)?.pin(pins.join(GENERAL_ROUTE))?;
            object::xdp(&mut ebpf, HOT_ROUTE)?.pin(program)?;
        } else {
            object::xdp(&mut ebpf, GENERAL_ROUTE)?.pin(program)?;
        }
        ebpf.map("PLANS").context("the object has no plans")?.pin(plans_pin(pins, hook))?;
        Self::open(pins, hook)
    }

    pub fn open(pins: &Path, hook: Hook) -> Result<Self> {
        let program = program_pin(pins, hook);
        let general = pins.join(GENERAL_ROUTE);
        let has_hot_route = !hook.is_in_tc() && general.try_exists()?;
        let general_id =
            ProgramInfo::from_pin(if has_hot_route { &general } else { &program })?.id();
        let entry = match hook.is_in_tc() {
            true => Entry::Tc(SchedClassifier::from_pin(program)?),
            false => Entry::Xdp(Xdp::from_pin(program, XdpAttachType::Interface)?),
        };
        let plans = Map::Array(MapData::from_pin(plans_pin(pins, hook))?).try_into()?;
        Ok(Self { entry, general_id, plans })
    }

    pub fn fd(&self) -> Result<&ProgramFd> {
        Ok(match &self.entry {
            Entry::Xdp(program) => program.fd()?,
            Entry::Tc(program) => program.fd()?,
        })
    }

    /// Writes one of its two sets.
    pub fn write_plans(&mut self, index: u32, plans: &Plans) -> Result<()> {
        let bytes: &[u8; size_of::<Plans>()] = bytemuck::bytes_of(plans).try_into()?;
        Ok(self.plans.set(index, bytes, 0)?)
    }
}

/// The verifier takes most of a command's time, and can check several programs at once.
fn load_side_by_side(ebpf: &mut Ebpf) -> Result<()> {
    let programs = ebpf
        .programs_mut()
        .filter(|(name, _)| [GENERAL_ROUTE, SECOND_HALF, HOT_ROUTE].contains(name));
    let (general, hot): (Vec<_>, Vec<_>) = programs.partition(|(name, _)| *name == GENERAL_ROUTE);
    let load = |programs: Vec<(&str, &mut Program)>| {
        programs.into_iter().try_for_each(|(_, program)| object::load_xdp(program).map(drop))
    };
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, || load(hot))?;
        load(general)?;
        other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The kernel empties an array of programs that nobody has open or pinned.
fn pin_further_programs(ebpf: &mut Ebpf, pin: &Path) -> Result<()> {
    for (place, name) in
        [(control::GENERAL_ROUTE, GENERAL_ROUTE), (control::SECOND_HALF, SECOND_HALF)]
    {
        let program = object::xdp(ebpf, name)?.fd()?.try_clone()?;
        ProgramArray::try_from(routes(ebpf)?)?.set(place, &program, 0)?;
    }
    Ok(routes(ebpf)?.pin(pin)?)
}

fn routes(ebpf: &mut Ebpf) -> Result<&mut Map> {
    ebpf.map_mut("ROUTES").context("the object has no way between its routes")
}

fn program_pin(pins: &Path, hook: Hook) -> PathBuf {
    pins.join(name_of(hook))
}

fn plans_pin(pins: &Path, hook: Hook) -> PathBuf {
    pins.join(format!("{}-plans", name_of(hook)))
}

fn name_of(hook: Hook) -> &'static str {
    match hook.direction().is_ingress() {
        _ if !hook.is_in_tc() => "xdp",
        true => "ingress",
        false => "egress",
    }
}
