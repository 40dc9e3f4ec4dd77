//! The devices in which delayed packets wait.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::{
    kernel::device::{Interface, tc},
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

pub fn queue_name(device: u32) -> String {
    format!("limiter{device}")
}

/// An IFB device takes packets from either direction and hands them back, so the interface's own
/// qdiscs stay as they are.
pub fn make_queue(device: u32, length: u32) -> Result<u32> {
    let cannot_delay = |lack: &str| {
        Problem::new(
            format!("this kernel has no {lack}, so packets cannot be delayed"),
            "use the action drop or ecn, or a kernel with the modules sch_fq and ifb",
        )
    };
    let name = queue_name(device);
    if Interface::find(&name)?.is_none() {
        match Interface::add_ifb(&name) {
            Err(error) if tc::errno(&error) == Some(libc::EOPNOTSUPP) => {
                bail!(cannot_delay("IFB devices"))
            }
            made => made.with_context(|| format!("cannot make the IFB device {name}"))?,
        }
    }
    let queue = Interface::named(&name)?.index;
    match tc::set_fq(queue, length) {
        Err(error) if tc::errno(&error) == Some(libc::ENOENT) => bail!(cannot_delay("fq qdisc")),
        set => set.map(|()| queue).with_context(|| format!("cannot put an fq qdisc on {name}")),
    }
}

pub fn remove_queue(device: u32) -> Result<()> {
    let Some(queue) = Interface::find(&queue_name(device))? else { return Ok(()) };
    let started = Instant::now();
    while tc::backlog_and_drops(queue.index)?.is_some_and(|(waiting, _)| waiting != 0)
        && started.elapsed() < LONGEST_DRAIN
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    queue.remove().with_context(|| format!("cannot remove the IFB device {}", queue_name(device)))
}
