//! Carries customers' usage from one attachment to the next.
//!
//! The accounts count from zero. What the disk held when they began is pinned beside them, once, and
//! usage is the sum of the two. So it can be saved any number of times, even after the interface
//! has gone.

use std::io::ErrorKind;

use anyhow::{Context, Result};

use super::{PinRoot, State, pins::PinDir, saving};
use crate::{
    counters::UsageByName,
    kernel::bpf::{
        accounts::{self, EARLIER_USAGE},
        mapped::pin_bytes,
    },
    problem::{Problem, io_kind},
    saved::{DEFAULT_RECORDS_DIR, StateDir},
};

/// Usage that is fit to bill by.
pub struct Reading {
    pub usage: UsageByName,
    /// Of a damaged file.
    pub warning: Option<Problem>,
    /// Unless this succeeded, a reboot could take usage back below the reading.
    pub saved: Result<()>,
}

impl State {
    /// This touches no disk.
    pub fn usage(&self) -> Result<UsageByName> {
        accounts::usage(&self.dir)
    }

    /// Saves what it reads, so that no later reading is lower.
    pub fn read_usage(&self) -> Result<Reading> {
        PinDir::at(&self.dir).read_usage()
    }

    pub fn usage_dir(&self) -> Result<StateDir> {
        PinDir::at(&self.dir).usage_dir()
    }

    pub fn has_had_customers(&self) -> Result<bool> {
        accounts::has_had_customers(&self.dir)
    }
}

impl PinDir {
    pub fn read_usage(&self) -> Result<Reading> {
        let dir = self.usage_dir()?;
        let unreadable = |error: anyhow::Error| {
            Problem::new(
                format!("cannot read the usage that is saved in {:?}: {error:#}", dir.path),
                "mend that, or move the file away to count from zero",
            )
        };
        if !accounts::has_had_customers(&self.path)? {
            let (usage, warning) = dir.read_usage().map_err(|error| unreadable(error.into()))?;
            return Ok(Reading { usage, warning, saved: Ok(()) });
        }
        let warning = self.recall_usage(&dir, true).map_err(unreadable)?;
        let mut usage = accounts::usage(&self.path)?;
        let saved = dir.write_usage(&mut usage).with_context(|| format!("in {:?}", dir.path));
        Ok(Reading { usage, warning, saved })
    }

    fn usage_dir(&self) -> Result<StateDir> {
        match saving::state_dir(&self.path)? {
            Some(dir) => Ok(dir),
            None => Ok(StateDir::new(DEFAULT_RECORDS_DIR.as_ref(), &self.owner()?.name)?),
        }
    }

    /// Pins the earlier usage, unless that has been done. Nothing is saved before this.
    fn recall_usage(&self, dir: &StateDir, with_remains: bool) -> Result<Option<Problem>> {
        let pin = self.path.join(EARLIER_USAGE);
        if pin.try_exists()? {
            return Ok(None);
        }
        // Remains come first, as they are removed once they have been saved.
        let mut earlier =
            if with_remains { self.usage_in_remains(dir)? } else { UsageByName::default() };
        let (saved, warning) = match dir.read_usage().map_err(Into::into) {
            Err(error) if is_out_of_reach(&error) => Default::default(),
            read => read?,
        };
        earlier.raise_to(saved);
        match pin_bytes(&pin, &postcard::to_stdvec(&earlier)?) {
            // Another command was quicker.
            Err(_) if pin.try_exists()? => Ok(warning),
            pinned => pinned.map(|()| warning),
        }
    }

    /// What earlier attachments have left in memory, because they could not save it.
    fn usage_in_remains(&self, dir: &StateDir) -> Result<UsageByName> {
        let mut usage = UsageByName::default();
        for other in PinRoot::new(self.path.with_file_name("")).dirs()? {
            if other.link.is_none()
                && other.path != self.path
                && accounts::has_had_customers(&other.path)?
                && other.usage_dir()? == *dir
            {
                other.recall_usage(dir, false)?;
                usage.raise_to(accounts::usage(&other.path)?);
            }
        }
        Ok(usage)
    }
}

/// A user other than root may never be let into the directory, and must still be able to attach.
pub(super) fn is_out_of_reach(error: &anyhow::Error) -> bool {
    io_kind(error) == Some(ErrorKind::PermissionDenied) && !rustix::process::geteuid().is_root()
}
