//! Sets up and takes down what runs in tc: dispatchers, selectors and queues.
//!
//! Each step can be repeated. A note is pinned before anything is made, so that the next command
//! can finish or undo the work of one that was killed.

mod faults;
mod filters;
mod queues;
pub mod tcx;

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::Result;
use aya::{Ebpf, programs::SchedClassifier};
use bytemuck::Zeroable;
use limiter_common::layout::{control::Control, plan::Settings};
use queues::QueueKind;
pub use queues::{Queue, bridged_nat, probe as probe_queues};

use super::pins::if_present;
use crate::{
    kernel::{
        bpf::{
            mapped::Mapped,
            object::{self, CONTROL, TC_PROGRAMS},
        },
        device::{Interface, tc::Filter},
    },
    plan::TcSetup,
    policy::Direction,
};

/// A link whose target is the interface's index.
const HAS_TC_SETUP: &str = "plumbed";

/// A serial number that no dispatcher has.
const NO_DISPATCHER: u64 = 1 << 31;

/// Whether the pins have a note of something that was set up on this interface.
pub fn is_on(dir: &Path, interface: &Interface) -> bool {
    fs::read_link(dir.join(HAS_TC_SETUP))
        .is_ok_and(|target| target == Path::new(&interface.index.to_string()))
}

/// Adds what is missing. None of it affects a packet until a policy with tc programs is in force.
pub fn install(dir: &Path, interface: &Interface, wanted: TcSetup) -> Result<()> {
    for way in Direction::WAYS.into_iter().filter(|way| wanted.has(*way)) {
        note(dir, HAS_TC_SETUP, interface.index)?;
        let has_tcx = tcx::is_offered(interface.index);
        let kind = QueueKind::of(wanted, interface, way);
        let queue = kind.map(|kind| queues::make(dir, interface, way, kind, wanted.queue_length));
        let queue = queue.transpose()?;
        // A dispatcher that is a filter is renewed first, so that it can hand over to tcx.
        let is_filter = !has_tcx
            || filters::present(interface.index, way)?.contains(&(Filter::Dispatcher as u32));
        let mut needed = Vec::new();
        needed.extend(is_filter.then_some(Filter::Dispatcher));
        needed.extend(has_selector(has_tcx, kind).then_some(Filter::Selector));
        let is_selected = kind.is_some_and(|kind| kind.needs_a_selector(has_tcx, way));
        filters::put_first(dir, interface, way, &needed, queue.filter(|_| is_selected))?;
        if has_tcx {
            tcx::put_first(dir, interface, way)?;
        }
        if let Some(queue) = queue.filter(|_| !is_selected) {
            let control = &control(dir)?[0];
            if way.is_ingress() { &control.incoming_queue } else { &control.outgoing_queue }
                .set(queue.into());
        }
    }
    Ok(())
}

/// Has every dispatcher let packets by. It makes no system call, and so cannot fail.
pub fn silence(control: &Control) {
    control.dispatchers.iter().for_each(|acting| acting.set(NO_DISPATCHER));
}

/// Removes whatever `kept` does not need.
pub fn prune(dir: &Path, kept: TcSetup) -> Result<()> {
    let Some(target) = if_present(fs::read_link(dir.join(HAS_TC_SETUP)))? else { return Ok(()) };
    let device = target.to_string_lossy().parse()?;
    if kept.is_empty() {
        // This alone stops the tc programs, and is the quickest step.
        if_present(fs::remove_file(dir.join(TC_PROGRAMS.1)))?;
    }
    let interface = Interface::with_index(device)?;
    let kinds = Direction::WAYS.map(|way| QueueKind::of(kept, interface.as_ref()?, way));
    for (way, kind) in Direction::WAYS.into_iter().zip(kinds) {
        let has_tcx = acting_serial(dir, way)? != 0;
        if !kept.has(way) || has_tcx {
            filters::remove(device, way, &[Filter::Dispatcher])?;
        }
        if !kept.has(way) || !has_selector(has_tcx, kind) {
            filters::remove(device, way, &[Filter::Selector])?;
        }
    }
    for kind in QueueKind::ALL {
        match kinds.contains(&Some(kind)) {
            true => queues::resize(device, kind, kept.queue_length)?,
            false => queues::drain_and_remove(device, kind)?,
        }
    }
    for way in Direction::WAYS {
        tcx::prune(dir, way, kept.has(way))?;
    }
    filters::remove_unused_qdisc(dir, device)?;
    if kept.is_empty() {
        fs::remove_file(dir.join(HAS_TC_SETUP))?;
    }
    Ok(())
}

/// Without tcx there is always a selector, as one that came later would run ahead of the dispatcher.
fn has_selector(has_tcx: bool, queue: Option<QueueKind>) -> bool {
    !has_tcx || queue == Some(QueueKind::Ifb)
}

/// The small programs that serve every policy.
struct Dispatchers(Ebpf);

impl Dispatchers {
    fn load(dir: &Path, interface: &Interface, serial: u32) -> Result<Self> {
        let settings = Settings {
            dispatcher: serial,
            device: interface.index,
            has_ethernet: interface.has_ethernet()?,
            ..Settings::zeroed()
        };
        object::load_dispatchers(dir, TC_PROGRAMS, &settings).map(Self)
    }

    fn program(&mut self, name: &str) -> Result<&mut SchedClassifier> {
        object::classifier(&mut self.0, name)
    }
}

fn dispatcher_name(way: Direction) -> &'static str {
    if way.is_ingress() { "limiter_ingress" } else { "limiter_egress" }
}

fn control(dir: &Path) -> Result<Mapped<Control>> {
    Mapped::open(&dir.join(CONTROL.1))
}

/// Zero, until a dispatcher on a tcx link has taken over.
fn acting_serial(dir: &Path, way: Direction) -> Result<u32> {
    if !dir.join(CONTROL.1).try_exists()? {
        return Ok(0);
    }
    Ok(control(dir)?[0].dispatchers[usize::from(!way.is_ingress())].get() as u32)
}

fn note(dir: &Path, name: &str, device: u32) -> std::io::Result<()> {
    if has_note(dir, name)? { Ok(()) } else { symlink(device.to_string(), dir.join(name)) }
}

fn has_note(dir: &Path, name: &str) -> std::io::Result<bool> {
    Ok(if_present(fs::read_link(dir.join(name)))?.is_some())
}
