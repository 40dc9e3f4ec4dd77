//! A small Debian system, for a guest that cannot use this machine's files as its own.

use std::{fs, path::PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};
use xshell::{Shell, cmd};

use crate::{apt::Apt, arch::Arch, setup};

/// Debian's packages take these for granted, and so do the tests.
const BASE: &[&str] = &[
    "coreutils",
    "dash",
    "diffutils",
    "findutils",
    "grep",
    "iproute2",
    "libc-bin",
    "libgcc-s1",
    "mount",
    "sed",
    "util-linux",
];

/// No package's scripts are run, so nothing else makes these.
const FILES: [(&str, &str); 3] = [
    ("etc/passwd", "root:x:0:0::/root:/bin/sh\ntcpdump:x:100:100::/:/bin/false\n"),
    ("etc/group", "root:x:0:\ntcpdump:x:100:\n"),
    ("etc/machine-id", ""),
];

/// Unpacks the packages, and all that they depend on, under `target/tools`.
pub fn unpack(shell: &Shell, arch: Arch, packages: &[&str]) -> Result<PathBuf> {
    let names = packages.join(" ");
    let wanted = [BASE, packages].concat();
    let digest = Sha256::digest(wanted.join(" "));
    let root = setup::tools_dir().join(format!("root-{}-{digest:.8x}", arch.debian_name()));
    if root.exists() {
        return Ok(root);
    }
    eprintln!("Downloading with apt-get, under target/tools: a guest's system with {names}");
    let partial = root.with_added_extension("partial");
    shell.remove_path(&partial)?;
    let _in_root = shell.push_dir(shell.create_dir(&partial)?);
    let apt = Apt::new(shell, arch)?;
    let mut status = String::new();
    for file in apt.download_with_dependencies(&wanted)? {
        cmd!(shell, "dpkg -x {file} .").quiet().run()?;
        // With this, dpkg in the guest checks the dependencies of what it installs.
        let fields =
            cmd!(shell, "dpkg -f {file} Package Version Architecture Maintainer").read()?;
        status += &format!("{fields}\nStatus: install ok installed\nDescription: unpacked\n\n");
        let name = cmd!(shell, "dpkg -f {file} Package").read()?;
        shell.write_file(format!("var/lib/dpkg/info/{name}.list"), "/.\n")?;
    }
    shell.write_file("var/lib/dpkg/status", status)?;
    FILES.iter().try_for_each(|(path, contents)| shell.write_file(path, contents))?;
    cmd!(shell, "mkdir -p dev proc run sys tmp var/log var/tmp").quiet().run()?;
    fs::rename(partial, &root)?;
    Ok(root)
}
