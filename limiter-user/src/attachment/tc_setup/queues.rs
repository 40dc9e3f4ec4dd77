//! The devices in which delayed packets wait, so that the interface's own qdiscs stay as they are.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde::Serialize;

use super::Dispatchers;
use crate::{
    attachment::Attachment,
    kernel::device::{
        Interface,
        tc::{self, Filter},
    },
    plan::QueueKind,
    policy::Direction,
    problem::Problem,
};

/// Longer than any packet is delayed.
const LONGEST_DRAIN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Queue {
    pub waiting: u64,
    /// Packets that were counted as passed, and then found the queue full.
    pub overflowed: u64,
}

impl Attachment {
    /// Both directions together. Nothing, for a policy that delays no packet.
    pub fn queue(&self) -> Result<Option<Queue>> {
        let kinds = Direction::WAYS.map(|way| self.state.manifest.tc_setup.queue(way));
        let mut sum = None;
        for kind in [QueueKind::Veth, QueueKind::Ifb] {
            if kinds.contains(&Some(kind))
                && let Some((waiting, drops)) = backlog_and_drops(self.interface.index, kind)?
            {
                let sum = sum.get_or_insert(Queue { waiting: 0, overflowed: 0 });
                sum.waiting += u64::from(waiting);
                sum.overflowed += u64::from(drops);
            }
        }
        Ok(sum)
    }
}

/// Gives the index of the device to send packets to.
pub fn make(dir: &Path, interface: &Interface, kind: QueueKind, length: u32) -> Result<u32> {
    if kind == QueueKind::Veth && interface.is_loopback() {
        bail!(Problem::new(
            format!("packets that arrive on {interface} cannot be delayed"),
            "delay them as they leave it, with the direction egress",
        ));
    }
    let queue = make_device(interface.index, kind, length)?;
    if kind == QueueKind::Veth {
        open_exit(dir, interface)?;
    }
    queue.set_up()?;
    Ok(queue.index)
}

/// Whether the kernel can delay, tried in a network namespace that ends with the call.
pub fn probe() -> Result<Result<(), Problem>> {
    let attempt = || {
        // SAFETY: only `UnshareFlags::FILES` can break another thread's assumptions.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        let make = |kind| make_device(0, kind, 1).map(drop);
        match make(QueueKind::Ifb).and_then(|()| make(QueueKind::Veth)) {
            Ok(()) => Ok(Ok(())),
            Err(error) => error.downcast().map(Err),
        }
    };
    std::thread::spawn(attempt).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn make_device(device: u32, kind: QueueKind, length: u32) -> Result<Interface> {
    let cannot_delay = |lack: &str| {
        Problem::new(
            format!("this kernel has no {lack}, so packets cannot be delayed"),
            "use the action drop or ecn, or a kernel with the modules sch_fq, veth and ifb",
        )
    };
    let name = name(device, kind);
    if Interface::find(&name)?.is_none() {
        let (made, devices) = match kind {
            QueueKind::Veth => (Interface::add_veth(&name, &exit_name(device)), "veth devices"),
            QueueKind::Ifb => (Interface::add_ifb(&name), "IFB devices"),
        };
        match made {
            Err(error) if tc::errno(&error) == Some(libc::EOPNOTSUPP) => {
                bail!(cannot_delay(devices))
            }
            made => made.with_context(|| format!("cannot make the device {name}"))?,
        }
    }
    let queue = Interface::named(&name)?;
    match tc::set_fq(queue.index, length) {
        Err(error) if tc::errno(&error) == Some(libc::ENOENT) => bail!(cannot_delay("fq qdisc")),
        set => set.map(|()| queue).with_context(|| format!("cannot put an fq qdisc on {name}")),
    }
}

/// Has the far end of the veth pair send each packet back to the interface.
fn open_exit(dir: &Path, interface: &Interface) -> Result<()> {
    let exit = Interface::named(&exit_name(interface.index))?;
    let mut dispatchers = Dispatchers::load(dir, interface, 0)?;
    let program = dispatchers.program("limiter_return")?;
    tc::add_clsact(exit.index)
        .and_then(|()| {
            tc::set_filter(exit.index, Direction::Ingress, Filter::Dispatcher, program, None)
        })
        .with_context(|| format!("cannot add a tc filter to {exit}: the kernel needs cls_bpf"))?;
    exit.set_up()
}

pub fn resize(device: u32, kind: QueueKind, length: u32) -> Result<()> {
    Interface::find(&name(device, kind))?.map_or(Ok(()), |queue| tc::set_fq(queue.index, length))
}

pub fn is_whole(device: u32, kind: QueueKind) -> Result<bool> {
    let up = |name: String| anyhow::Ok(Interface::find(&name)?.filter(|its| its.is_up));
    let Some(queue) = up(name(device, kind))? else { return Ok(false) };
    let has_exit = match kind {
        QueueKind::Ifb => true,
        QueueKind::Veth => match up(exit_name(device))? {
            Some(exit) => !tc::filters(exit.index, Direction::Ingress)?.is_empty(),
            None => false,
        },
    };
    Ok(has_exit && tc::root_qdisc(queue.index)?.as_deref() == Some("fq"))
}

pub fn drain_and_remove(device: u32, kind: QueueKind) -> Result<()> {
    let Some(queue) = Interface::find(&name(device, kind))? else { return Ok(()) };
    let started = Instant::now();
    while tc::backlog_and_drops(queue.index)?.is_some_and(|(waiting, _)| waiting != 0)
        && started.elapsed() < LONGEST_DRAIN
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    queue.remove().with_context(|| format!("cannot remove the device {}", name(device, kind)))
}

fn backlog_and_drops(device: u32, kind: QueueKind) -> Result<Option<(u32, u32)>> {
    Interface::find(&name(device, kind))?.map_or(Ok(None), |its| tc::backlog_and_drops(its.index))
}

fn name(device: u32, kind: QueueKind) -> String {
    match kind {
        QueueKind::Veth => format!("limiter{device}i"),
        QueueKind::Ifb => format!("limiter{device}"),
    }
}

fn exit_name(device: u32) -> String {
    format!("limiter{device}r")
}
