//! The processors that limiter is built for, and how to build for another than this machine's.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Cmd, Shell};

use crate::{bpf, cargo, setup};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub fn debian_name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// What `uname -m`, Rust, GCC and QEMU call it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn is_native(self) -> bool {
        self.machine() == std::env::consts::ARCH
    }

    pub fn cross_build_limiter(self, shell: &Shell) -> Result<PathBuf> {
        setup::executable(self.cross_build(shell)?.arg("--bin=limiter"), "limiter")
    }

    /// A release build from another processor. It builds `std` too, from the source that the BPF
    /// build uses, so rustup need not have the target.
    pub fn cross_build(self, shell: &Shell) -> Result<Cmd<'_>> {
        let machine = self.machine();
        let compiler = format!("{machine}-linux-gnu-gcc");
        let compiler_package = format!("gcc-{}-linux-gnu", machine.replace('_', "-"));
        let libc = format!("/usr/{machine}-linux-gnu/lib/libc.so");
        let libc_package = format!("libc6-dev-{}-cross", self.debian_name());
        setup::require_programs(shell, &[(&compiler, &compiler_package), (&libc, &libc_package)])?;
        let target = format!("{machine}-unknown-linux-gnu");
        let build = cargo(shell)
            .args(["build", "--locked", "--release", "--target", &target])
            // With all of these, the package and the tests share one build of their dependencies.
            .args(["-Zbuild-std=std,test", "--package=limiter-user", "--package=limiter-tests"])
            .arg(format!("--config=target.{target}.linker='{compiler}'"));
        bpf::with_library_source(shell, build)
    }
}
