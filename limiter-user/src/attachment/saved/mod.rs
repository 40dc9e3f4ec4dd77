//! What an attachment keeps on disk, so that it outlasts a reboot.

mod ban_record;
mod bans;
mod exemptions;
mod lists;
mod records;

use std::{
    ffi::OsString,
    fs::{self, DirBuilder},
    io,
    os::unix::{ffi::OsStringExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};

use super::{Editor, State, pins::if_present};
use crate::{
    kernel::bpf::mapped::{pin_bytes, pinned_bytes},
    policy::Prefix,
    problem::Problem,
};

/// Holds the directory's path, so that every later command finds it.
const PIN: &str = "state-dir";

/// One interface's own directory.
#[derive(Clone, PartialEq)]
pub struct StateDir {
    pub path: PathBuf,
}

impl StateDir {
    pub fn new(parent: &Path, interface: &str) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(parent)?.join(interface) })
    }

    fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)
    }

    /// Lets `status` know how an attempt to save the bans went.
    pub(super) fn note_saving(&self, state: &State, saved: Result<()>) -> Result<(), Problem> {
        state.control().bans.is_unsaved.set(saved.is_err().into());
        saved.map_err(|error| self.not_saved("bans", &error))
    }

    /// What a command says when it has changed the kernel, and cannot write that down.
    fn not_saved(&self, what: &str, error: &anyhow::Error) -> Problem {
        Problem::new(
            format!("the {what} are not saved in {:?}: {error:#}", self.path),
            "make room there or let limiter write to it, and run `limiter save`",
        )
    }
}

impl State {
    pub fn state_dir(&self) -> Result<Option<StateDir>> {
        let pin = self.dir.join(PIN);
        let bytes = pin.exists().then(|| pinned_bytes(&pin)).transpose()?;
        Ok(bytes.map(|bytes| StateDir { path: OsString::from_vec(bytes).into() }))
    }

    pub(super) fn unsaved_bans(&self) -> Result<Option<Problem>> {
        let dir = self.state_dir()?.filter(|_| self.control().bans.is_unsaved.get() != 0);
        Ok(dir.map(|dir| dir.not_saved("bans", &anyhow!("the last attempt failed"))))
    }

    fn set_state_dir(&self, dir: &StateDir) -> Result<()> {
        if self.state_dir()?.as_ref() != Some(dir) {
            self.control().bans.saved_bytes.set(0);
            if_present(fs::remove_file(self.dir.join(PIN)))?;
            pin_bytes(&self.dir.join(PIN), dir.path.as_os_str().as_encoded_bytes())?;
        }
        Ok(())
    }
}

impl Editor {
    /// Notes allow entries that are in force and in no policy file, if there is a state directory.
    pub fn save_exemptions(&self, newly_set: &[Prefix]) -> Result<(), Problem> {
        let state = &self.attachment.state;
        let Ok(Some(dir)) = state.state_dir() else { return Ok(()) };
        let saved = dir.save_exemptions(state.policy(), newly_set);
        saved.map_err(|error| dir.not_saved("allow entries", &error.into()))
    }

    /// Brings `dir` up to date, and has every later change saved there.
    pub fn save_to(&self, dir: &StateDir) -> Result<()> {
        let state = &self.attachment.state;
        state.set_state_dir(dir)?;
        dir.note_saving(state, dir.save_bans(state))?;
        Ok(self.save_lists()?)
    }
}
