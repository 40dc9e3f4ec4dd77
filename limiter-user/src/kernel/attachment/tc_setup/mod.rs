//! Sets up and takes down what shaping and egress limits need: filters, and a device with a queue.
//!
//! Each step can be repeated. A note is pinned before anything is made, so that the next command
//! can finish or undo the work of one that was killed.

mod queues;

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result, bail};
pub use queues::Queue;
use queues::{make_queue, queue_name, remove_queue};

use super::{Attachment, pins::if_present};
use crate::{
    kernel::{
        bpf::object::{self, TC_PROGRAMS},
        device::{
            Interface,
            tc::{self, Filter},
        },
    },
    plan::TcSetup,
    policy::Direction,
    problem::Problem,
};

/// Links whose target is the interface's index. The second says that limiter made its `clsact`.
const HAS_TC_SETUP: &str = "plumbed";
const MADE_CLSACT: &str = "made-clsact";

/// Adds what is missing. None of it affects a packet until a policy with tc programs is in force.
pub fn install(dir: &Path, interface: &Interface, wanted: TcSetup) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let (device, qdisc) = (interface.index, tc::filter_qdisc(interface.index)?);
    if wanted.has(Direction::Egress) && qdisc.as_deref() == Some("ingress") {
        bail!(Problem::new(
            format!("{interface} has an `ingress` qdisc, which leaves no place for egress filters"),
            "move its filters to a `clsact` qdisc, which has both",
        ));
    }
    note(dir, HAS_TC_SETUP, device)?;
    let queue =
        (wanted.queue_length != 0).then(|| make_queue(device, wanted.queue_length)).transpose()?;
    if qdisc.is_none() {
        note(dir, MADE_CLSACT, device)?;
        tc::add_clsact(device)
            .with_context(|| format!("cannot add a clsact qdisc to {interface}"))?;
    }
    let mut ebpf = object::load_dispatchers(dir, TC_PROGRAMS, false)?;
    for (way, dispatcher) in Direction::WAYS.into_iter().zip(["limiter_ingress", "limiter_egress"])
    {
        for (which, name) in
            [(Filter::Selector, "limiter_select"), (Filter::Dispatcher, dispatcher)]
        {
            if wanted.has(way) {
                tc::set_filter(device, way, which, object::classifier(&mut ebpf, name)?, queue).map_err(|error| {
                    Problem::new(
                        format!("cannot add a tc filter to the {way} of {interface}: {error}"),
                        "limiter needs priority 1 there, so move any other filter to a later one; \
                         the kernel needs cls_bpf and act_mirred",
                    )
                })?;
            }
        }
    }
    Ok(())
}

/// Removes whatever `kept` does not need.
pub fn prune(dir: &Path, kept: TcSetup) -> Result<()> {
    let Some(target) = if_present(fs::read_link(dir.join(HAS_TC_SETUP)))? else { return Ok(()) };
    let device = target.to_string_lossy().parse()?;
    if kept.is_empty() {
        // This alone stops the tc programs, and is the quickest step.
        if_present(fs::remove_file(dir.join(TC_PROGRAMS.1)))?;
    }
    let qdisc = tc::filter_qdisc(device)?;
    // An `ingress` qdisc lists its one set of filters for either direction.
    let ways = || {
        Direction::WAYS
            .into_iter()
            .filter(|way| way.is_ingress() || qdisc.as_deref() == Some("clsact"))
    };
    for way in ways().filter(|way| qdisc.is_some() && !kept.has(*way)) {
        let present = tc::filters(device, way)?;
        for which in [Filter::Dispatcher, Filter::Selector] {
            if present.contains(&(which as u32)) {
                tc::remove_filter(device, way, which)?;
            }
        }
    }
    if kept.queue_length == 0 {
        remove_queue(device)?;
    } else if let Some(queue) = Interface::find(&queue_name(device))? {
        tc::set_fq(queue.index, kept.queue_length)?;
    }
    if kept.is_empty() {
        let is_unused =
            || ways().all(|way| tc::filters(device, way).is_ok_and(|filters| filters.is_empty()));
        if dir.join(MADE_CLSACT).is_symlink() && qdisc.as_deref() == Some("clsact") && is_unused() {
            tc::remove_clsact(device)?;
        }
        if_present(fs::remove_file(dir.join(MADE_CLSACT)))?;
        fs::remove_file(dir.join(HAS_TC_SETUP))?;
    }
    Ok(())
}

impl Attachment {
    /// Nothing, for a policy that delays no packet.
    pub fn queue(&self) -> Result<Option<Queue>> {
        if self.state.manifest.tc_setup.queue_length == 0 {
            return Ok(None);
        }
        let device = Interface::find(&queue_name(self.interface.index))?;
        let counts =
            device.map(|device| tc::backlog_and_drops(device.index)).transpose()?.flatten();
        Ok(counts
            .map(|(waiting, drops)| Queue { waiting: waiting.into(), overflowed: drops.into() }))
    }

    /// Says so if somebody has removed a filter or the queue, which no link protects.
    pub(in crate::kernel) fn tc_damage(&self) -> Result<Option<Problem>> {
        let (tc_setup, interface) = (self.state.manifest.tc_setup, &self.interface);
        let mut is_whole = tc_setup.queue_length == 0 || self.queue()?.is_some();
        for way in Direction::WAYS.into_iter().filter(|way| tc_setup.has(*way)) {
            is_whole &= tc::filters(interface.index, way)?.contains(&(Filter::Dispatcher as u32));
        }
        Ok((!is_whole).then(|| {
            Problem::new(
                format!(
                    "{interface} is not protected: limiter's tc filters or its queue were removed"
                ),
                format!("`limiter upgrade {interface}` puts them back"),
            )
        }))
    }
}

fn note(dir: &Path, name: &str, device: u32) -> std::io::Result<()> {
    if dir.join(name).is_symlink() { Ok(()) } else { symlink(device.to_string(), dir.join(name)) }
}
