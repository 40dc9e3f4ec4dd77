//! Keeps apart the commands that change one interface. Readers take no lock.
//!
//! Each interface has a byte of the pin directory to lock, so commands on different interfaces do
//! not wait for each other.

use std::{
    fs::File,
    hash::Hasher,
    io,
    os::fd::AsRawFd,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use siphasher::sip::SipHasher13;

use super::{
    PinRoot,
    pins::{Owner, PinDir, if_present},
    random_words,
};
use crate::{kernel::device::Interface, problem::Problem};

const PATIENCE: Duration = Duration::from_secs(10);

/// The right to change one interface. It holds nothing if there is no pin directory.
pub(super) struct Lock {
    directory: Option<File>,
    held: Vec<Owner>,
}

impl Lock {
    pub fn take(root: &PinRoot, name: &str) -> Result<Self> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            if let Some(lock) = Self::try_take(root, name)? {
                return Ok(lock);
            }
            // Two commands that came at the same instant have both given way.
            let [random] = random_words()?;
            std::thread::sleep(Duration::from_millis(2 + random % 16));
        }
        bail!(Problem::new(
            format!("another limiter command has been busy for {} s", PATIENCE.as_secs()),
            "let it finish or end it (`pgrep -a limiter` lists them), then try again",
        ))
    }

    fn try_take(root: &PinRoot, name: &str) -> Result<Option<Self>> {
        let directory = if_present(File::open(root.path())).with_context(|| root.unreadable())?;
        let mut lock = Self { directory, held: Vec::new() };
        let interface = Interface::find(name)?;
        if !lock.hold(Owner::here(interface.as_ref().map_or(name, |found| &found.name))?)? {
            return Ok(None);
        }
        // The interface may have had another name when it was attached.
        for dir in root.dirs()? {
            let is_own = interface.as_ref().is_some_and(|found| dir.mode_on(found).is_some());
            if is_own && !lock.hold(dir.owner()?)? {
                return Ok(None);
            }
        }
        Ok(Some(lock))
    }

    /// Whether some command has the interface whose pins are in `dir`.
    pub fn is_taken(dir: &Path) -> Result<bool> {
        let directory = File::open(dir.with_file_name("."))?;
        Ok(is_locked_by_another(&directory, byte_of(&PinDir::at(dir).owner()?))?)
    }

    /// Visits the pins that enforce nothing, unless another command has their interface.
    pub fn for_each_remains(
        &self,
        root: &PinRoot,
        mut visit: impl FnMut(&PinDir) -> Result<()>,
    ) -> Result<()> {
        for dir in root.dirs()?.into_iter().filter(|dir| dir.link.is_none()) {
            let owner = dir.owner()?;
            let mut borrowed = Self { directory: Some(File::open(root.path())?), held: Vec::new() };
            if self.held.contains(&owner) || borrowed.hold(owner)? {
                // An attach or a detach may have finished before the lock was taken.
                let dir = PinDir::open(dir.path)?;
                if dir.link.is_none() && dir.path.try_exists()? {
                    visit(&dir)?;
                }
            }
        }
        Ok(())
    }

    /// Gives false if another command has the interface. A directory takes only read locks, so each
    /// command sets one and then looks for anybody else's.
    fn hold(&mut self, owner: Owner) -> io::Result<bool> {
        let Some(directory) = &self.directory else { return Ok(true) };
        let byte = byte_of(&owner);
        lock_byte(directory, libc::F_OFD_SETLK, libc::F_RDLCK, byte)?;
        self.held.push(owner);
        Ok(!is_locked_by_another(directory, byte)?)
    }
}

fn byte_of(owner: &Owner) -> i64 {
    let mut hasher = SipHasher13::new();
    hasher.write_u64(owner.namespace);
    hasher.write(owner.name.as_bytes());
    (hasher.finish() >> 2) as i64
}

fn is_locked_by_another(directory: &File, byte: i64) -> io::Result<bool> {
    Ok(lock_byte(directory, libc::F_OFD_GETLK, libc::F_WRLCK, byte)? != libc::F_UNLCK)
}

/// Gives the kind of lock that the kernel answers with.
fn lock_byte(file: &File, command: i32, kind: i32, byte: i64) -> io::Result<i32> {
    let l_type = kind as i16;
    let l_whence = libc::SEEK_SET as i16;
    let mut lock = libc::flock { l_type, l_whence, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: both commands take a pointer to a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}
