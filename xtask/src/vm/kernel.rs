//! The kernels that a guest can boot. All are Debian 12's.

use std::{fmt, fs, path::PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::{apt::Apt, arch::Arch, selection::Version, setup};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kernel {
    /// The oldest that limiter supports
    #[value(name = "6.1")]
    Oldest,
    /// Has tcx
    #[value(name = "6.12")]
    Recent,
    /// The same with PREEMPT_RT
    #[value(name = "6.12-rt")]
    RealTime,
    /// Linux 6.1 on arm64
    Arm64,
}

impl Kernel {
    pub fn version(self) -> Version {
        match self {
            Self::Oldest | Self::Arm64 => (6, 1),
            Self::Recent | Self::RealTime => (6, 12),
        }
    }

    pub fn arch(self) -> Arch {
        if self == Self::Arm64 { Arch::Arm64 } else { Arch::Amd64 }
    }

    fn package_pattern(self) -> &'static str {
        match self {
            Self::Oldest => r"^linux-image-6\.1\.0-[0-9]+-amd64$",
            Self::Recent => r"^linux-image-6\.12\.[0-9]+\+deb12-amd64$",
            Self::RealTime => r"^linux-image-6\.12\.[0-9]+\+deb12-rt-amd64$",
            Self::Arm64 => r"^linux-image-6\.1\.0-[0-9]+-arm64$",
        }
    }

    /// Unpacks it and busybox under `target/tools`. Gives nothing where apt does not offer it.
    pub fn unpack(self, shell: &Shell) -> Result<Option<PathBuf>> {
        let unpacked = setup::tools_dir().join(format!("linux-{self}"));
        if unpacked.exists() {
            return Ok(Some(unpacked));
        }
        if !Arch::Amd64.is_native() || which::which("apt-get").is_err() {
            return Ok(None);
        }
        let apt = Apt::new(shell, self.arch())?;
        let Some(package) = apt.newest(self.package_pattern())? else { return Ok(None) };
        eprintln!("Downloading with apt-get, under target/tools: {package} busybox-static");
        let partial = unpacked.with_added_extension("partial");
        shell.remove_path(&partial)?;
        shell.create_dir(&partial)?;
        for file in apt.download(&[&package, "busybox-static"])? {
            cmd!(shell, "dpkg -x {file} {partial}").quiet().run()?;
        }
        fs::rename(partial, &unpacked)?;
        Ok(Some(unpacked))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
