//! Builds a tarball and a Debian package.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{arch::Arch, cargo, setup, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each file or directory that ships, and the directory under the prefix that it goes in.
const CONTENTS: &[(&str, &str)] = &[
    ("packaging/systemd/.", "lib/systemd/system"),
    ("packaging/udev/99-limiter.rules", "lib/udev/rules.d"),
    ("packaging/udev/hold-network", "lib/limiter"),
    ("packaging/monitoring", "share/limiter"),
    ("packaging/fail2ban", "share/limiter"),
    ("packaging/crowdsec", "share/limiter"),
    ("examples", "share/doc/limiter"),
    ("docs", "share/doc/limiter"),
    ("README.md", "share/doc/limiter"),
    ("CHANGELOG.md", "share/doc/limiter"),
    ("LICENSE-APACHE", "share/doc/limiter"),
    ("LICENSE-GPL2", "share/doc/limiter"),
    ("LICENSE-MIT", "share/doc/limiter"),
];

pub fn release(shell: &Shell, arch: Option<Arch>) -> Result<()> {
    let foreign = arch.filter(|arch| !arch.is_native());
    let (limiter, directory) = match foreign {
        None => (setup::build(shell, "limiter", &["--release"])?, "package".into()),
        Some(arch) => (arch.cross_build_limiter(shell)?, format!("package-{}", arch.debian_name())),
    };
    let destination = workspace().join("target").join(directory);
    build(shell, &limiter, foreign, &destination)?;
    shell.read_dir(destination)?.iter().for_each(|path| println!("{}", path.display()));
    Ok(())
}

/// Packs a binary for this machine or for a `foreign` one, and gives the path of the .deb.
pub fn build(
    shell: &Shell,
    limiter: &Path,
    foreign: Option<Arch>,
    destination: &Path,
) -> Result<PathBuf> {
    setup::require_programs(shell, &[("dpkg-deb", "dpkg")])?;
    let staging = shell.create_temp_dir()?;
    let root = shell.create_dir(staging.path().join("root"))?;
    let prefix = root.join("usr");
    shell.copy_file(limiter, shell.create_dir(prefix.join("bin"))?)?;
    for (source, directory) in CONTENTS {
        let directory = shell.create_dir(prefix.join(directory))?;
        cmd!(shell, "cp -R {source} {directory}").quiet().run()?;
    }
    let examples = cargo(shell).args(["build", "--locked", "--workspace", "--example", "manuals"]);
    let manuals = setup::executable(examples, "manuals")?;
    cmd!(shell, "{manuals} {prefix}/share").quiet().run()?;
    cmd!(shell, "gzip -9nr {prefix}/share/man").quiet().run()?;

    shell.create_dir(root.join("etc/limiter"))?;
    cmd!(shell, "cp -R packaging/debian {root}/DEBIAN").quiet().run()?;
    let architecture = match foreign {
        Some(arch) => arch.debian_name().into(),
        None => cmd!(shell, "dpkg --print-architecture").read()?,
    };
    shell.write_file(root.join("DEBIAN/control"), control(shell, &architecture)?)?;
    cmd!(shell, "chmod -R u=rwX,go=rX {root}").quiet().run()?;

    shell.remove_path(destination)?;
    shell.create_dir(destination)?;
    let name =
        format!("limiter-{VERSION}-{}", foreign.map_or(std::env::consts::ARCH, Arch::machine));
    cmd!(shell, "tar -czf {destination}/{name}.tar.gz --owner=0 --group=0 --sort=name -C {root}")
        .args([&format!("--transform=s,^usr,{name},"), "usr"])
        .quiet()
        .run()?;
    let deb = destination.join(format!("limiter_{VERSION}_{architecture}.deb"));
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip --build {root} {deb}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(deb)
}

fn control(shell: &Shell, architecture: &str) -> Result<String> {
    // A distribution's cross compilers link against the same version.
    let libc = cmd!(shell, "getconf GNU_LIBC_VERSION").read()?;
    let libc = libc.split(' ').nth(1).context("getconf gives no version of glibc")?;
    Ok(format!(
        "Package: limiter\n\
         Version: {VERSION}\n\
         Architecture: {architecture}\n\
         Maintainer: The limiter project\n\
         Section: net\n\
         Priority: optional\n\
         Depends: libc6 (>= {libc}), libgcc-s1\n\
         Description: per-source traffic limiter in XDP\n \
         Holds each source of network traffic to a rate, in the kernel, with no daemon.\n"
    ))
}
