//! Downloads Debian's packages for any processor, and installs none.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, TempDir, cmd};

use crate::arch::Arch;

/// An apt with lists of its own, which believes that nothing is installed.
pub struct Apt<'a> {
    shell: &'a Shell,
    arch: Arch,
    state: TempDir,
}

impl<'a> Apt<'a> {
    pub fn new(shell: &'a Shell, arch: Arch) -> Result<Self> {
        let apt = Self { shell, arch, state: shell.create_temp_dir()? };
        shell.create_dir(apt.state.path().join("lists/partial"))?;
        shell.create_dir(apt.state.path().join("archives/partial"))?;
        shell.write_file(apt.state.path().join("status"), "")?;
        apt.command("apt-get").args(["update", "-qq"]).run()?;
        Ok(apt)
    }

    /// Of the packages whose names match, the one with the highest number in its name.
    pub fn newest(&self, pattern: &str) -> Result<Option<String>> {
        let found = self.command("apt-cache").args(["search", "--names-only", pattern]).read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        Ok(names.max_by_key(|name| (name.len(), *name)).map(String::from))
    }

    pub fn download(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        let _in_archives = self.shell.push_dir(self.state.path().join("archives"));
        self.command("apt-get").args(["download", "-qq"]).args(packages).run()?;
        self.downloaded()
    }

    pub fn download_with_dependencies(&self, packages: &[&str]) -> Result<Vec<PathBuf>> {
        self.command("apt-get")
            .args(["install", "-qq", "--download-only", "--no-install-recommends"])
            .args(packages)
            .run()?;
        self.downloaded()
    }

    fn downloaded(&self) -> Result<Vec<PathBuf>> {
        let mut files = self.shell.read_dir(self.state.path().join("archives"))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
        Ok(files)
    }

    fn command(&self, program: &str) -> Cmd<'a> {
        let state = self.state.path();
        let arch = self.arch.debian_name();
        cmd!(self.shell, "{program} -o APT::Architecture={arch} -o APT::Architectures::={arch}")
            .arg(format!("-oDir::State={}", state.display()))
            .arg(format!("-oDir::State::status={}/status", state.display()))
            .arg(format!("-oDir::Cache={}", state.display()))
            .quiet()
    }
}
