//! What a command needs of the host, checked before it changes anything.

use anyhow::{Result, bail};
use aya::util::KernelVersion;
use rustix::thread::{CapabilitySet, capabilities};

use crate::problem::Problem;

const OLDEST_KERNEL: (u8, u8) = (6, 1);

const SOFTIRQ_LOCK: &str = "CONFIG_PREEMPT_RT_NEEDS_BH_LOCK";

pub fn to_load() -> Result<()> {
    kernel().and_then(|()| privileges())
}

pub fn kernel() -> Result<()> {
    let (major, minor) = OLDEST_KERNEL;
    if KernelVersion::current()? < KernelVersion::new(major, minor, 0) {
        bail!(Problem::new(
            format!("this kernel, {:?}, is too old", rustix::system::uname().release()),
            format!("boot Linux {major}.{minor} or later"),
        ));
    }
    Ok(())
}

/// The data path keeps a packet's notes in per-CPU memory, so no other packet may interrupt it.
pub fn preemption() -> Option<Problem> {
    let is_real_time = rustix::system::uname().version().to_string_lossy().contains("PREEMPT_RT");
    let has_lock = || procfs::kernel_config().is_ok_and(|config| config.contains_key(SOFTIRQ_LOCK));
    (is_real_time && KernelVersion::current().ok()? >= KernelVersion::new(6, 18, 0) && !has_lock())
        .then(|| {
            Problem::new(
                "this real-time kernel can let one packet interrupt another, and either may be misjudged",
                format!("boot one that is built with {SOFTIRQ_LOCK}, or without PREEMPT_RT"),
            )
        })
}

pub fn privileges() -> Result<()> {
    let held = capabilities(None)?.effective;
    let may_load = held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    if !may_load || !held.contains(CapabilitySet::NET_ADMIN) {
        bail!(Problem::new(
            "loading an XDP program needs root, or CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN",
            "run the command again with sudo",
        ));
    }
    Ok(())
}
