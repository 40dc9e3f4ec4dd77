//! Keeps apart the commands that change one interface. Readers take no lock.
//!
//! A command locks the pin directory just long enough to take its interface's own lock. So commands
//! on different interfaces do not wait for each other.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};

use super::{
    PinRoot,
    pins::{PinDir, if_present},
};
use crate::{kernel::device::Interface, problem::Problem};

const PATIENCE: Duration = Duration::from_secs(10);

/// The right to change one interface.
pub(super) struct Turn {
    all_interfaces: Option<File>,
    /// The interface's subdirectories, whether in use or left over, each with its lock.
    own: Vec<(PathBuf, File)>,
}

impl Turn {
    /// Holds every other interface too, until [`Self::narrow_to`].
    pub fn take(root: &PinRoot, name: &str) -> Result<Self> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            if let Some(turn) = Self::try_take(root, name)? {
                return Ok(turn);
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        bail!(Problem::new(
            format!("another limiter command has been busy for {} s", PATIENCE.as_secs()),
            "let it finish or end it (`pgrep -a limiter` lists them), then try again",
        ))
    }

    fn try_take(root: &PinRoot, name: &str) -> Result<Option<Self>> {
        let mut turn = Self { all_interfaces: None, own: Vec::new() };
        let opened = if_present(File::open(root.path())).with_context(|| root.unreadable())?;
        let Some(opened) = opened else { return Ok(Some(turn)) };
        let Some(locked) = try_lock(opened)? else { return Ok(None) };
        turn.all_interfaces = Some(locked);
        let interface = Interface::find(name)?;
        let name = interface.as_ref().map_or(name, |interface| &interface.name);
        for dir in root.dirs()? {
            let is_own = match dir.link {
                Some(_) => interface.as_ref().is_some_and(|its| dir.mode_on(its).is_some()),
                None => dir.local_name().is_some_and(|its| its == name),
            };
            if is_own && !turn.hold(&dir.path)? {
                return Ok(None);
            }
        }
        Ok(Some(turn))
    }

    /// Gives false if another command has the subdirectory.
    pub fn hold(&mut self, dir: &Path) -> Result<bool> {
        // Earlier releases made no lock, and the remains of an attachment may have lost theirs.
        let Some(lock) = if_present(File::open(lock_dir(dir)))? else { return Ok(true) };
        Ok(try_lock(lock)?.map(|locked| self.own.push((dir.to_owned(), locked))).is_some())
    }

    /// Takes the lock of an attachment, made now if it has none, and frees the other interfaces.
    pub fn narrow_to(&mut self, dir: &Path) -> Result<()> {
        if !lock_dir(dir).exists() {
            fs::create_dir(lock_dir(dir))?;
            self.hold(dir)?;
        }
        self.all_interfaces = None;
        Ok(())
    }

    /// Removes pins that enforce nothing, and gives the names of their interfaces.
    pub fn sweep(&mut self, root: &PinRoot) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for PinDir { path, .. } in root.dirs()?.into_iter().filter(|dir| dir.link.is_none()) {
            if self.own.iter().any(|(held, _)| *held == path) || self.hold(&path)? {
                // An attach may have finished before the lock was taken.
                let dir = PinDir::open(path)?;
                if dir.link.is_none() && dir.path.exists() {
                    dir.remove()?;
                    names.extend(dir.local_name());
                }
                self.own.retain(|(held, _)| *held != dir.path);
            }
        }
        Ok(names)
    }
}

/// Not the attachment's own directory, which a capture locks.
pub(super) fn lock_dir(dir: &Path) -> PathBuf {
    dir.join("lock")
}

fn try_lock(file: File) -> Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}
