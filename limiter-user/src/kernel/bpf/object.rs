//! The BPF object, and how a plan gets into it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, Map},
    programs::{Program, SchedClassifier, Xdp},
};
use limiter_common::{
    connections::Room,
    layout::{
        ban_filter,
        bans::MAX_AUTOMATIC_BANS,
        busy_slots::MOST_RINGS,
        classifier::FIELD_ENTRIES,
        datagrams,
        log::LOGS_IN_A_SET,
        plan::Settings,
        queueing,
        slot::{RESERVED_GROUPS, WAYS},
    },
};

use super::{
    accounts, connections,
    cpus::{self, CPUS},
    known, logs, mapped, sharing, survey,
};
use crate::plan::{Environment, Plan};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/limiter.o");

/// Other CPUs reorder loads and stores, so the table is safe there only with barriers.
#[cfg(not(target_arch = "x86_64"))]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/limiter-barriers.o");

/// The maps that outlive any one program: each one's name in the object, and its pin.
pub const TABLE: (&str, &str) = ("TABLE", "table");
pub const COLLATERAL_DROPS: (&str, &str) = ("COLLATERAL_DROPS", "blameless-drops");
pub const SAMPLES: (&str, &str) = ("SAMPLES", "samples");
pub const CONTROL: (&str, &str) = ("CONTROL", "control");
pub const MANUAL_BANS: (&str, &str) = ("MANUAL_BANS", "bans");
pub const AUTOMATIC_BANS: (&str, &str) = ("AUTOMATIC_BANS", "automatic-bans");
pub const BAN_FILTER: (&str, &str) = ("BAN_FILTER", "ban-filter");
pub const BUSY_SLOTS: (&str, &str) = ("BUSY_SLOTS", "sightings");
pub const XDP_PROGRAMS: (&str, &str) = ("XDP_PROGRAMS", "policies");
pub const TC_PROGRAMS: (&str, &str) = ("TC_PROGRAMS", "hooks");
const DATAGRAMS: (&str, &str) = ("DATAGRAMS", "datagrams");
const BACKLOGS: (&str, &str) = ("BACKLOGS", "share-backlogs");
const STRIKES: (&str, &str) = ("STRIKES", "ban-strikes");

/// The program that stays on the interface.
pub const ROOT_PROGRAM: &str = "limiter";

/// The program that stays on the interface in tc mode.
pub const ANCHOR_PROGRAM: &str = "limiter_anchor";

/// Differs whenever the object does.
pub const SOURCES: &str = include_str!("../../../bpf/sources.sha256");

type FieldTables = [u8; FIELD_ENTRIES * size_of::<u64>()];

/// A table has a directory of its own, so that it can be filled beside the one in use.
pub fn table_dir(dir: &Path, environment: &Environment) -> PathBuf {
    dir.join(format!("groups-{}", environment.groups))
}

pub fn table_pin(dir: &Path, environment: &Environment) -> PathBuf {
    table_dir(dir, environment).join(TABLE.1)
}

/// Uses the maps that are pinned in `dir`, and pins those that are not.
pub fn load(dir: &Path, environment: &Environment, plan: &Plan) -> Result<Ebpf> {
    let cpus = cpus::places()?;
    let drop_cache_mask = cpus::open_or_make(dir)?.drop_cache_mask();
    let sample_gap = plan.settings.sample_gap * survey::gap_factor(cpus);
    let settings = Settings { drop_cache_mask, sample_gap, ..plan.settings };
    let mut loader = EbpfLoader::new();
    known::use_pins(&mut loader, dir, settings.known_lines);
    survey::use_pins(&mut loader, dir);
    std::fs::create_dir_all(table_dir(dir, environment))?;
    loader.map_pin_path(TABLE.0, table_pin(dir, environment));
    loader.map_pin_path(COLLATERAL_DROPS.0, table_dir(dir, environment).join(COLLATERAL_DROPS.1));
    for (name, pin) in [CPUS, CONTROL, MANUAL_BANS, SAMPLES, BUSY_SLOTS] {
        loader.map_pin_path(name, dir.join(pin));
    }
    if plan.settings.has_hot_route {
        loader.map_pin_path(XDP_PROGRAMS.0, dir.join(XDP_PROGRAMS.1));
    }
    // These take their whole memory at once, so only a policy that bans pays for them.
    if plan.settings.bans.shape_count != 0 {
        for (name, pin) in [AUTOMATIC_BANS, STRIKES] {
            loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, MAX_AUTOMATIC_BANS);
        }
    }
    if plan.settings.bans.has_any() {
        let (name, pin) = BAN_FILTER;
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, ban_filter::WORDS);
    }
    if plan.settings.has_known_sources {
        sharing::use_pins(&mut loader, dir, &settings, cpus);
    }
    if plan.settings.follows_fragments {
        let (name, pin) = DATAGRAMS;
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, datagrams::ENTRIES);
    }
    if plan.settings.tracks_opened {
        connections::use_pins(&mut loader, dir, Room::Opened)?;
    }
    if plan.settings.tracks_accepted {
        connections::use_pins(&mut loader, dir, Room::Accepted)?;
    }
    if let Some(highest) = plan.highest_customer {
        accounts::use_pins(&mut loader, dir, highest);
    }
    if plan.settings.has_backlogs {
        let (name, pin) = BACKLOGS;
        loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, queueing::BACKLOGS);
    }
    let pool = plan.settings.logs;
    if pool.sets != 0 {
        let dir = logs::pool_dir(dir, pool);
        std::fs::create_dir_all(&dir)?;
        let times = pool.sets * LOGS_IN_A_SET as u32 * pool.length;
        for ((name, pin), entries) in [(logs::SETS, pool.sets), (logs::TIMES, times)] {
            loader.map_pin_path(name, dir.join(pin)).map_max_entries(name, entries);
        }
    }
    let mut ebpf = loader
        .btf(None)
        .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
        .map_max_entries(TABLE.0, RESERVED_GROUPS + plan.settings.groups)
        .map_max_entries(COLLATERAL_DROPS.0, (RESERVED_GROUPS + plan.settings.groups) * WAYS as u32)
        .map_max_entries(BUSY_SLOTS.0, cpus.min(MOST_RINGS))
        .map_max_entries("LOOKUP_TABLES", plan.lookup_tables.len().try_into()?)
        .load(OBJECT)
        .context(
            "the kernel refused to make limiter's maps (is there memory for --max-sources and --flood-memory?)",
        )?;
    let Some(Map::Array(tables)) = ebpf.map("LOOKUP_TABLES") else {
        bail!("the object has no lookup tables")
    };
    mapped::fill(tables, &plan.lookup_tables)?;
    let mut fields = plan.field_tables.clone();
    fields.resize(FIELD_ENTRIES, 0);
    let variables = ebpf.map_mut(".bss").context("the object has no field tables")?;
    let bytes: &FieldTables = bytemuck::cast_slice(&fields).try_into()?;
    Array::<_, FieldTables>::try_from(variables)?.set(0, bytes, 0)?;
    Ok(ebpf)
}

/// The object, for those of its programs that serve every policy and pick one from `programs`.
pub fn load_dispatchers(dir: &Path, programs: (&str, &str), settings: &Settings) -> Result<Ebpf> {
    let mut loader = EbpfLoader::new();
    for (name, pin) in [CONTROL, programs] {
        loader.map_pin_path(name, dir.join(pin));
    }
    loader.btf(None).override_global("SETTINGS", bytemuck::bytes_of(settings), true);
    loader.load(OBJECT).context("the kernel refused to make limiter's maps")
}

pub fn xdp<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Xdp> {
    load_xdp(ebpf.program_mut(name).context("the object has no XDP program")?)
}

/// Unless it is loaded already.
pub fn load_xdp(program: &mut Program) -> Result<&mut Xdp> {
    let program: &mut Xdp = program.try_into()?;
    if program.fd().is_err() {
        program.load().context("the kernel refused limiter's program")?;
    }
    Ok(program)
}

pub fn classifier<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut SchedClassifier> {
    let program: &mut SchedClassifier =
        ebpf.program_mut(name).context("the object has no tc program")?.try_into()?;
    if program.fd().is_err() {
        program.load().context("the kernel refused limiter's tc program")?;
    }
    Ok(program)
}
