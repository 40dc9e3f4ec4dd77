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
    kernel::{
        bpf::cpus,
        device::{
            Interface, stacking,
            tc::{self, Filter},
        },
    },
    plan::TcSetup,
    policy::Direction,
    problem::Problem,
};

/// Longer than any packet is delayed.
const LONGEST_DRAIN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    /// One pair serves both directions.
    Veth,
    /// For the way out of a device that needs a packet's route, which a veth takes away.
    Ifb,
}

impl QueueKind {
    pub const ALL: [Self; 2] = [Self::Veth, Self::Ifb];

    /// Nothing, if no packet is delayed that way.
    pub fn of(setup: TcSetup, interface: &Interface, way: Direction) -> Option<Self> {
        let keeps_routes = !way.is_ingress() && interface.needs_routes();
        setup.delays(way).then_some(if keeps_routes { Self::Ifb } else { Self::Veth })
    }

    /// Whether only a filter's `mirred` action can take a packet there and get it back.
    pub fn needs_a_selector(self, has_tcx: bool, way: Direction) -> bool {
        self == Self::Ifb || (!has_tcx && way.is_ingress())
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Queue {
    pub waiting: u64,
    /// Packets that were counted as passed, and then found the queue, or the way out of it, full.
    pub overflowed: u64,
}

impl Attachment {
    pub(super) fn queue_kind(&self, way: Direction) -> Option<QueueKind> {
        QueueKind::of(self.state.manifest.tc_setup, &self.interface, way)
    }

    /// Both directions together. Nothing, for a policy that delays no packet.
    pub fn queue(&self) -> Result<Option<Queue>> {
        let mut sum = None;
        for kind in
            QueueKind::ALL.into_iter().filter(|_| self.state.manifest.tc_setup.queue_length != 0)
        {
            let Some(device) = Interface::find(&name(self.interface.index, kind))? else {
                continue;
            };
            if let Some((waiting, drops)) = tc::backlog_and_drops(device.index)? {
                let sum = sum.get_or_insert(Queue { waiting: 0, overflowed: 0 });
                sum.waiting += u64::from(waiting);
                sum.overflowed += u64::from(drops) + device.unsent;
            }
        }
        Ok(sum)
    }
}

/// Gives the index of the device to send packets to.
pub fn make(
    dir: &Path,
    interface: &Interface,
    way: Direction,
    kind: QueueKind,
    length: u32,
) -> Result<u32> {
    if way.is_ingress() && interface.is_loopback() {
        bail!(Problem::new(
            format!("packets that arrive on {interface} cannot be delayed"),
            "delay them as they leave it, with the direction egress",
        ));
    }
    if way.is_ingress()
        && let Some(problem) = bridged_nat(interface)?
    {
        bail!(problem);
    }
    let queue = make_device(interface.index, kind, length)?;
    if kind == QueueKind::Veth {
        open_ends(dir, interface, &queue)?;
    }
    queue.set_up()?;
    Ok(queue.index)
}

/// br_netfilter has translated a packet before it reaches the bridge's own hook, and the queue would lose that.
pub fn bridged_nat(interface: &Interface) -> Result<Option<Problem>> {
    Ok(stacking::ports_under_netfilter(interface)?.map(|ports| {
        Problem::new(
            format!("{interface} is a bridge under br_netfilter, where a delay on ingress would break NAT"),
            format!("attach to its ports ({ports}) instead, or turn net.bridge.bridge-nf-call-iptables and -ip6tables off"),
        )
    }))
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
        let queues = cpus::places()?;
        let (made, devices) = match kind {
            QueueKind::Veth => {
                (Interface::add_veth(&name, &exit_name(device), queues), "veth devices")
            }
            QueueKind::Ifb => (Interface::add_ifb(&name, queues), "IFB devices"),
        };
        match made {
            Err(error) if tc::errno(&error) == Some(libc::EOPNOTSUPP) => {
                bail!(cannot_delay(devices))
            }
            made => made.with_context(|| format!("cannot make the device {name}"))?,
        }
    }
    let queue = Interface::named(&name)?;
    match tc::set_fqs(&queue, length) {
        Err(error) if tc::errno(&error) == Some(libc::ENOENT) => bail!(cannot_delay("fq qdisc")),
        set => set.map(|()| queue).with_context(|| format!("cannot put an fq qdisc on {name}")),
    }
}

/// Has the near end of the veth pair pick each packet's queue, and the far end send it back.
fn open_ends(dir: &Path, interface: &Interface, entrance: &Interface) -> Result<()> {
    let exit = Interface::named(&exit_name(interface.index))?;
    let mut dispatchers = Dispatchers::load(dir, interface, 0)?;
    for (end, way, name) in [
        (entrance, Direction::Egress, "limiter_admit"),
        (&exit, Direction::Ingress, "limiter_return"),
    ] {
        let program = dispatchers.program(name)?;
        tc::add_clsact(end.index)
            .and_then(|()| tc::set_filter(end.index, way, Filter::Dispatcher, program, None))
            .with_context(|| {
                format!("cannot add a tc filter to {end}: the kernel needs cls_bpf")
            })?;
    }
    exit.set_up()
}

pub fn resize(device: u32, kind: QueueKind, length: u32) -> Result<()> {
    Interface::find(&name(device, kind))?.map_or(Ok(()), |queue| tc::set_fqs(&queue, length))
}

pub fn is_whole(device: u32, kind: QueueKind) -> Result<bool> {
    let up = |name: String| anyhow::Ok(Interface::find(&name)?.filter(|found| found.is_up));
    let Some(queue) = up(name(device, kind))? else { return Ok(false) };
    let has_exit = match kind {
        QueueKind::Ifb => true,
        QueueKind::Veth => match up(exit_name(device))? {
            Some(exit) => !tc::filters(exit.index, Direction::Ingress)?.is_empty(),
            None => false,
        },
    };
    Ok(has_exit && tc::has_fqs(&queue)?)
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

fn name(device: u32, kind: QueueKind) -> String {
    match kind {
        QueueKind::Veth => format!("limiter{device}i"),
        QueueKind::Ifb => format!("limiter{device}"),
    }
}

fn exit_name(device: u32) -> String {
    format!("limiter{device}r")
}
