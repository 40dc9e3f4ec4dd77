//! Debian's fail2ban and CrowdSec, for the tests. They are unpacked and not installed, as Debian
//! would start them, and CrowdSec would then register with its makers.

use std::{fs, path::Path};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{apt::Apt, arch::Arch, setup};

pub const PROGRAMS: &[(&str, &str)] = &[("/usr/bin/python3", "python3"), ("jq", "jq")];

/// Makes `ban-tools` in `destination`, unless it is there.
pub fn unpack(shell: &Shell, destination: &Path) -> Result<()> {
    setup::require_programs(shell, PROGRAMS)?;
    let root = destination.join("ban-tools");
    if root.exists() {
        return Ok(());
    }
    eprintln!("Downloading with apt-get, under target: fail2ban crowdsec");
    let partial = root.with_added_extension("partial");
    shell.remove_path(&partial)?;
    let apt = Apt::new(shell, if Arch::Arm64.is_native() { Arch::Arm64 } else { Arch::Amd64 })?;
    for package in apt.download(&["fail2ban", "crowdsec"])? {
        cmd!(shell, "dpkg -x {package} {partial}").quiet().run()?;
    }
    Ok(fs::rename(partial, root)?)
}
