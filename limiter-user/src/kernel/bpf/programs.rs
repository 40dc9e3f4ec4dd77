//! The pinned arrays from which the root program and the tc dispatchers pick a policy's programs.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

use anyhow::Result;
use aya::{
    maps::{Array, Map, MapData, MapError, ProgramArray},
    programs::{ProgramFd, loaded_programs},
};
use aya_obj::generated::bpf_attach_type::{BPF_TCX_EGRESS, BPF_TCX_INGRESS};
use limiter_common::layout::control::{STEADY_PLACE, tc_place, xdp_place};

use super::{
    object::{TC_PROGRAMS, XDP_PROGRAMS},
    sys,
};
use crate::policy::Direction;

/// The ids of the tcx programs, whoever attached them. It needs `CAP_NET_ADMIN`.
pub fn on_tcx(device: u32, way: Direction) -> io::Result<Vec<u32>> {
    sys::tcx_programs(device, if way.is_ingress() { BPF_TCX_INGRESS } else { BPF_TCX_EGRESS })
}

pub fn set_xdp(dir: &Path, generation: u32, program: Option<&ProgramFd>) -> Result<()> {
    set(&dir.join(XDP_PROGRAMS.1), xdp_place(generation), program)
}

pub fn set_steady(dir: &Path, program: Option<&ProgramFd>) -> Result<()> {
    set(&dir.join(XDP_PROGRAMS.1), STEADY_PLACE, program)
}

pub fn set_tc(
    dir: &Path,
    generation: u32,
    way: Direction,
    program: Option<&ProgramFd>,
) -> Result<()> {
    set(&dir.join(TC_PROGRAMS.1), tc_place(generation, !way.is_ingress()), program)
}

/// Takes away the programs of a generation that is not in force, unless the one that is has them too.
/// Packets have left them when this returns, which takes the kernel some milliseconds.
pub fn clear(dir: &Path, generation: u32, in_force: u32) -> Result<()> {
    clear_unless_same(&dir.join(XDP_PROGRAMS.1), xdp_place(generation), xdp_place(in_force))?;
    for is_egress in [false, true] {
        let [place, kept] = [generation, in_force].map(|number| tc_place(number, is_egress));
        clear_unless_same(&dir.join(TC_PROGRAMS.1), place, kept)?;
    }
    Ok(())
}

fn clear_unless_same(pin: &Path, place: u32, kept: u32) -> Result<()> {
    if !pin.try_exists()? {
        return Ok(());
    }
    // Read as numbers, its entries are the programs' ids.
    let ids = Array::<_, u32>::try_from(Map::Array(MapData::from_pin(pin)?))?;
    match (ids.get(&place, 0), ids.get(&kept, 0)) {
        (Err(MapError::KeyNotFound), _) => Ok(()),
        (Ok(id), Ok(kept)) if id == kept => Ok(()),
        _ => set(pin, place, None),
    }
}

/// Anybody's program. Empty without `CAP_SYS_ADMIN`.
pub fn name_of(id: u32) -> String {
    let info = loaded_programs().flatten().find(|info| info.id() == id);
    info.and_then(|info| info.name_as_str().map(String::from)).unwrap_or_default()
}

/// Does nothing if there is no such array, as no program then reads it.
fn set(pin: &Path, place: u32, program: Option<&ProgramFd>) -> Result<()> {
    if !pin.try_exists()? {
        return Ok(());
    }
    let mut programs = ProgramArray::try_from(Map::ProgramArray(MapData::from_pin(pin)?))?;
    let written = match program {
        Some(program) => programs.set(place, program, 0),
        None => programs.clear_index(&place),
    };
    match written {
        // The place was empty already.
        Err(MapError::SyscallError(failure)) if failure.io_error.kind() == ErrorKind::NotFound => {
            Ok(())
        }
        other => Ok(other?),
    }
}
