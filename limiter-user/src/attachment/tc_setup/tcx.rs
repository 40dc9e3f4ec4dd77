//! Dispatchers on tcx links, which run ahead of every filter. Linux has them from 6.6 on.
//!
//! A tcx link cannot move. So each dispatcher has a serial number, and one word says which of them
//! acts. A new one is attached in front, the word changes, and the old one goes.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use aya::programs::{LinkOrder, SchedClassifier, TcAttachType, links::FdLink, tc::TcAttachOptions};

use super::{Dispatchers, acting_serial, control, dispatcher_name};
use crate::{
    attachment::pins::{if_present, live_link},
    kernel::{
        bpf::{programs, sys::RawLink},
        device::Interface,
    },
    policy::Direction,
};

pub fn is_offered(device: u32) -> bool {
    programs::on_tcx(device, Direction::Ingress).is_ok()
}

/// The id of the dispatcher that acts, if it is on a link that is still attached.
pub fn acting_program(dir: &Path, way: Direction) -> Result<Option<u32>> {
    program_on(&pin(dir, way, acting_serial(dir, way)?))
}

/// The id of a dispatcher that is attached, and has yet to take over.
pub fn next_program(dir: &Path, way: Direction) -> Result<Option<u32>> {
    program_on(&pin(dir, way, acting_serial(dir, way)? + 1))
}

fn program_on(pin: &Path) -> Result<Option<u32>> {
    Ok(live_link(pin)?.map(|link| link.program_id))
}

/// Unless the dispatcher that acts is first already, hands over to a new one that is.
pub fn put_first(dir: &Path, interface: &Interface, way: Direction) -> Result<()> {
    let acting = acting_program(dir, way)?;
    if acting.is_some() && programs::on_tcx(interface.index, way)?.first() == acting.as_ref() {
        return Ok(());
    }
    let serial = acting_serial(dir, way)? + 1;
    remove(&pin(dir, way, serial))?;
    let mut dispatchers = Dispatchers::load(dir, interface, serial)?;
    let program = dispatchers.program(dispatcher_name(way))?;
    attach(program, interface, way, LinkOrder::first(), &pin(dir, way, serial))?;
    control(dir)?[0].dispatchers[usize::from(!way.is_ingress())].set(serial.into());
    Ok(())
}

pub fn attach(
    program: &mut SchedClassifier,
    interface: &Interface,
    way: Direction,
    order: LinkOrder,
    pin: &Path,
) -> Result<()> {
    let hook = if way.is_ingress() { TcAttachType::Ingress } else { TcAttachType::Egress };
    let id = program
        .attach_with_options(&interface.name, hook, TcAttachOptions::TcxOrder(order))
        .with_context(|| format!("cannot attach a tcx program to the {way} of {interface}"))?;
    FdLink::try_from(program.take_link(id)?)?.pin(pin)?;
    Ok(())
}

/// Removes the dispatchers that no longer act, and with `is_needed` false the other one too.
pub fn prune(dir: &Path, way: Direction, is_needed: bool) -> Result<()> {
    let acting = pin(dir, way, acting_serial(dir, way)?);
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let is_dispatcher = entry.file_name().to_string_lossy().starts_with(&pin_prefix(way));
        if is_dispatcher && !(is_needed && entry.path() == acting) {
            remove(&entry.path())?;
        }
    }
    Ok(())
}

fn remove(pin: &Path) -> io::Result<()> {
    let Some(link) = if_present(RawLink::open(pin))? else { return Ok(()) };
    link.detach()?;
    fs::remove_file(pin)
}

fn pin_prefix(way: Direction) -> String {
    format!("dispatcher-{way}-")
}

fn pin(dir: &Path, way: Direction, serial: u32) -> PathBuf {
    dir.join(format!("{}{serial}", pin_prefix(way)))
}
