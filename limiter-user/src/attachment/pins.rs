//! The directory of pins: one subdirectory for each attachment.

use std::{
    fs::{self, DirBuilder},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::{
    kernel::{
        bpf::{
            bpffs, programs,
            sys::{LinkFacts, RawLink},
        },
        device::{Interface, Mode},
    },
    policy::Direction,
    problem::Problem,
};

pub const DEFAULT_PIN_DIR: &str = "/sys/fs/bpf/limiter";

#[derive(Clone)]
pub struct PinRoot {
    path: PathBuf,
    /// On a bpffs that is meant to vanish with this process.
    is_transient: bool,
}

/// One attachment's pins, which may be the remains of one.
pub(super) struct PinDir {
    pub path: PathBuf,
    /// Nothing, unless its link is on a device.
    pub link: Option<LinkFacts>,
}

/// The interface that pins were made for, as it was named then.
#[derive(PartialEq, Eq)]
pub(super) struct Owner {
    pub name: String,
    pub namespace: u64,
}

impl Owner {
    pub fn here(name: &str) -> io::Result<Self> {
        Ok(Self { name: name.into(), namespace: namespace()? })
    }
}

impl PinRoot {
    pub fn new(path: PathBuf) -> Self {
        Self { path, is_transient: false }
    }

    pub(crate) fn transient(path: PathBuf) -> Self {
        Self { path, is_transient: true }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the directory, and gives a warning if it may not last.
    pub(super) fn prepare(&self) -> Result<Option<String>> {
        let warning = if self.is_transient { None } else { bpffs::prepare(&self.path)? };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path).with_context(|| {
            format!("cannot make {:?} (a bpffs allows no dot in a name)", self.path)
        })?;
        // Anybody may write to a bpffs that was mounted with no mode.
        let owner = fs::metadata(&self.path)?.uid();
        if owner != 0 && owner != rustix::process::geteuid().as_raw() {
            bail!(Problem::new(
                format!("{:?} belongs to user {owner}, who could remove the limit", self.path),
                "remove that directory, or give another --pin-dir",
            ));
        }
        // A directory that holds anything else, such as the bpffs itself, is not ours to close.
        if fs::read_dir(&self.path)?.flatten().all(|entry| name_parts(&entry.path()).is_some()) {
            fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700))?;
        }
        Ok(warning)
    }

    pub(super) fn dirs(&self) -> Result<Vec<PinDir>> {
        let entries = if_present(fs::read_dir(&self.path)).with_context(|| self.unreadable())?;
        let mut dirs = Vec::new();
        for entry in entries.into_iter().flatten() {
            let path = entry?.path();
            if name_parts(&path).is_some() {
                dirs.push(PinDir::open(path).with_context(|| self.unreadable())?);
            }
        }
        Ok(dirs)
    }

    /// The name is only a label: a directory is recognised by its link, so renaming an interface
    /// or moving it to another namespace loses nothing.
    pub(super) fn create_dir(&self, interface: &Interface, serial: usize) -> io::Result<PathBuf> {
        let name = format!("{}@{}@{serial}", label(&interface.name), namespace()?);
        let path = self.path.join(name);
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.create_dir(interface, serial + 1)
            }
            result => result.map(|()| path),
        }
    }

    pub(super) fn unreadable(&self) -> String {
        format!("cannot open limiter's state in {:?}", self.path)
    }
}

impl PinDir {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { link: live_link(&link_pin(&path))?, path })
    }

    /// Without a look at its link.
    pub fn at(path: &Path) -> Self {
        Self { path: path.to_owned(), link: None }
    }

    /// Nothing, unless its link is on this interface.
    pub fn mode_on(&self, interface: &Interface) -> Option<Mode> {
        let link = self.link.as_ref()?;
        if !link.is_tcx {
            return interface.xdp.filter(|(id, _)| *id == link.program_id).map(|(_, mode)| mode);
        }
        // Another namespace may have the same index. Not every reader may list the programs.
        let is_here = || match programs::on_tcx(interface.index, Direction::Ingress) {
            Ok(programs) => programs.contains(&link.program_id),
            Err(_) => self.local_name().is_some(),
        };
        (link.device == interface.index && is_here()).then_some(Mode::Tc)
    }

    pub fn program_id(&self) -> Result<u32> {
        Ok(self.link.as_ref().context("the link has gone")?.program_id)
    }

    pub fn owner(&self) -> Result<Owner> {
        let (label, namespace) = name_parts(&self.path).context("the pins are not limiter's")?;
        Ok(Owner { name: label.replace(':', "."), namespace })
    }

    /// The name that the interface had at attach, if that was in this network namespace.
    pub fn local_name(&self) -> Option<String> {
        let owner = self.owner().ok()?;
        (namespace().ok()? == owner.namespace).then_some(owner.name)
    }
}

pub(super) fn link_pin(dir: &Path) -> PathBuf {
    dir.join("link")
}

/// Nothing, unless the pin exists and its link is on a device.
pub(super) fn live_link(pin: &Path) -> io::Result<Option<LinkFacts>> {
    let link = if_present(RawLink::open(pin))?;
    Ok(link.map(|link| link.facts()).transpose()?.filter(LinkFacts::has_device))
}

/// Removes the subdirectories that only other programs needed.
pub(super) fn keep_only(dir: &Path, needed: &[PathBuf]) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() && !needed.contains(&path) {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

/// A bpffs allows no dot in a name, and an interface's name never has a colon.
fn label(interface: &str) -> String {
    interface.replace('.', ":")
}

/// The label and the namespace in a directory's name. Anything else there is not limiter's.
fn name_parts(dir: &Path) -> Option<(&str, u64)> {
    let mut parts = dir.file_name()?.to_str()?.rsplitn(3, '@');
    parts.next()?.parse::<usize>().ok()?;
    let namespace = parts.next()?.parse().ok()?;
    Some((parts.next()?, namespace))
}

fn namespace() -> io::Result<u64> {
    Ok(fs::metadata("/proc/thread-self/ns/net")?.ino())
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
