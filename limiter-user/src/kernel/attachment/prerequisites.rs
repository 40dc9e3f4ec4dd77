//! What a command needs of the host, checked before it changes anything.

use anyhow::{Result, bail};
use aya::util::KernelVersion;
use rustix::thread::{CapabilitySet, capabilities};

use crate::problem::Problem;

const OLDEST_KERNEL: (u8, u8) = (6, 1);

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
