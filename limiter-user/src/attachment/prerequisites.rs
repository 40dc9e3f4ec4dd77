//! What a command needs of the host, checked before it changes anything.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Result, bail};
use aya::util::KernelVersion;
use flate2::read::GzDecoder;
use procfs::{FromRead, KernelConfig};
use rustix::thread::{CapabilitySet, capabilities};

use crate::problem::Problem;

const OLDEST_KERNEL: (u8, u8) = (6, 1);

const SOFTIRQ_LOCK: &str = "CONFIG_PREEMPT_RT_NEEDS_BH_LOCK";

const PACKED_CONFIG: &str = "/proc/config.gz";

/// Only the host's own network namespace has this file.
const JIT_SWITCH: &str = "/proc/sys/net/core/bpf_jit_enable";

pub fn to_load() -> Result<()> {
    kernel().and_then(|()| privileges())
}

pub fn kernel() -> Result<()> {
    version().and_then(|()| jit_compiler())
}

fn version() -> Result<()> {
    let (major, minor) = OLDEST_KERNEL;
    if KernelVersion::current()? < KernelVersion::new(major, minor, 0) {
        bail!(Problem::new(
            format!("this kernel, {:?}, is too old", rustix::system::uname().release()),
            format!("boot Linux {major}.{minor} or later"),
        ));
    }
    Ok(())
}

/// The kernel's interpreter refuses a program that has both functions and tail calls.
fn jit_compiler() -> Result<()> {
    if fs::read_to_string(JIT_SWITCH).is_ok_and(|setting| setting.trim() == "0") {
        bail!(Problem::new(
            "the kernel's BPF JIT compiler is off, and limiter's programs cannot load without it",
            "run `sysctl net.core.bpf_jit_enable=1`, and set that in /etc/sysctl.d for the next boot",
        ));
    }
    Ok(())
}

/// The data path keeps a packet's notes in per-CPU memory, so no other packet may interrupt it.
pub fn preemption() -> Option<Problem> {
    let is_real_time = rustix::system::uname().version().to_string_lossy().contains("PREEMPT_RT");
    let has_lock = || is_built_with(SOFTIRQ_LOCK, Path::new(PACKED_CONFIG));
    (is_real_time && KernelVersion::current().ok()? >= KernelVersion::new(6, 18, 0) && !has_lock())
        .then(|| {
            Problem::new(
                "this real-time kernel can let one packet interrupt another, and either may be misjudged",
                format!("boot one that is built with {SOFTIRQ_LOCK}, or without PREEMPT_RT"),
            )
        })
}

/// Without its `flate2` feature, procfs looks only in /boot.
fn is_built_with(option: &str, packed_config: &Path) -> bool {
    let config = match File::open(packed_config) {
        Ok(file) => KernelConfig::from_read(GzDecoder::new(file)).map(|config| config.0),
        Err(_) => procfs::kernel_config(),
    };
    config.is_ok_and(|options| options.contains_key(option))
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    #[test]
    fn an_option_is_found_in_a_packed_configuration() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut packer = GzEncoder::new(file.as_file(), Compression::fast());
        writeln!(packer, "# CONFIG_ABSENT is not set\n{SOFTIRQ_LOCK}=y").unwrap();
        packer.finish().unwrap();
        assert!(is_built_with(SOFTIRQ_LOCK, file.path()));
        assert!(!is_built_with("CONFIG_ABSENT", file.path()));
    }
}
