//! Carries customers' usage from one attachment to the next.
//!
//! The accounts count from zero. What the disk held before is pinned beside them, and usage is the
//! sum of the two. So it can be saved any number of times, even after the interface has gone.

use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};

use super::{
    PinRoot, State,
    pins::{PinDir, link_pin, live_link},
    random_words, saved_parts,
};
use crate::{
    counters::UsageByName,
    kernel::bpf::accounts::{self, EarlierUsage},
    problem::{Problem, io_kind},
    saved::{DEFAULT_RECORDS_DIR, SavedUsage, StateDir},
};

/// Usage that is fit to bill by.
pub struct Reading {
    pub usage: UsageByName,
    /// Unless this succeeded, a reboot could take usage back below the reading.
    pub saved: Result<()>,
}

impl State {
    /// This touches no disk.
    pub fn usage(&self) -> Result<UsageByName> {
        let earlier = EarlierUsage::open(&self.dir)?.unwrap_or_default();
        accounts::with_counts(&self.dir, earlier.usage)
    }

    /// Saves what it reads, so that no later reading is lower.
    pub fn read_usage(&self) -> Result<Reading> {
        let reading = PinDir::at(&self.dir).read_usage()?;
        ensure!(
            live_link(&link_pin(&self.dir))?.is_some(),
            Problem::new("limiter was detached while the usage was read", "attach it again")
        );
        Ok(reading)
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
        if !accounts::has_had_customers(&self.path)? {
            let saved = dir.read_usage().map_err(|error| unreadable(&dir, &error.into()))?;
            return Ok(Reading { usage: saved.usage, saved: Ok(()) });
        }
        let lock = dir.lock_usage();
        let pinned = EarlierUsage::open(&self.path)?;
        let on_disk = match dir.read_usage().map_err(anyhow::Error::from) {
            Err(error) if pinned.is_none() && !is_out_of_reach(&error) => {
                return Err(unreadable(&dir, &error).into());
            }
            read => read,
        };
        let earlier = self.recall(pinned, on_disk.as_ref().ok(), &dir)?;
        let mut usage = accounts::with_counts(&self.path, earlier.usage)?;
        let saved = on_disk.and_then(|on_disk| {
            usage.raise_to(on_disk.usage);
            let _lock = lock?;
            Ok(dir.write_usage(on_disk.id.unwrap_or(earlier.file_ids[0]), &usage)?)
        });
        Ok(Reading { usage, saved: saved.with_context(|| format!("in {:?}", dir.path)) })
    }

    fn usage_dir(&self) -> Result<StateDir> {
        match saved_parts::state_dir(&self.path)? {
            Some(dir) => Ok(dir),
            None => Ok(StateDir::new(DEFAULT_RECORDS_DIR.as_ref(), &self.owner()?.name)?),
        }
    }

    /// Takes in a file that these accounts have not been saved to: the first, or one that has
    /// appeared since, as on a filesystem that was mounted late.
    fn recall(
        &self,
        pinned: Option<EarlierUsage>,
        on_disk: Option<&SavedUsage>,
        dir: &StateDir,
    ) -> Result<EarlierUsage> {
        let is_first = pinned.is_none();
        let mut earlier = pinned.unwrap_or_default();
        let is_unknown = |file: &&SavedUsage| {
            is_first || file.id.is_some_and(|id| !earlier.file_ids.contains(&id))
        };
        let unknown = on_disk.filter(is_unknown);
        if !is_first && unknown.is_none() {
            return Ok(earlier);
        }
        if PinDir::open(self.path.clone())?.link.is_some() {
            self.take_in_remains(&mut earlier, on_disk, dir)?;
        }
        if let Some(file) = unknown {
            earlier.file_ids.extend(file.id);
            earlier.usage.raise_to(file.usage.clone());
        }
        if earlier.file_ids.is_empty() {
            earlier.file_ids.extend(random_words::<1>()?);
        }
        earlier.pin(&self.path).map(|()| earlier)
    }

    /// Earlier attachments leave their usage in memory if they cannot save it.
    fn take_in_remains(
        &self,
        earlier: &mut EarlierUsage,
        on_disk: Option<&SavedUsage>,
        dir: &StateDir,
    ) -> Result<()> {
        for other in PinRoot::new(self.path.with_file_name("")).dirs()? {
            if other.link.is_none()
                && accounts::has_had_customers(&other.path)?
                && other.usage_dir()? == *dir
            {
                let theirs = other.recall(EarlierUsage::open(&other.path)?, on_disk, dir)?;
                earlier.file_ids.extend(theirs.file_ids);
                earlier.usage.raise_to(accounts::with_counts(&other.path, theirs.usage)?);
            }
        }
        Ok(())
    }
}

fn unreadable(dir: &StateDir, error: &anyhow::Error) -> Problem {
    Problem::new(
        format!("cannot read the usage that is saved in {:?}: {error:#}", dir.path),
        "mend that, or move the file away to count from zero",
    )
}

/// A user other than root may never be let into the directory, and must still be able to attach.
pub(super) fn is_out_of_reach(error: &anyhow::Error) -> bool {
    io_kind(error) == Some(ErrorKind::PermissionDenied) && !rustix::process::geteuid().is_root()
}
