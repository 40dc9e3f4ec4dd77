//! The parts of an attachment that are saved, and which of them the disk is behind on.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::Path};

use anyhow::{Result, anyhow};

use super::{State, lifecycle::has_come_undone};
use crate::{
    kernel::bpf::mapped::{bytes_if_pinned, repin_bytes},
    problem::{Problem, cause_of},
    saved::StateDir,
};

/// Holds the directory's path, so that every later command finds it.
pub(super) const STATE_DIR: &str = "state-dir";

/// Each is a bit of the pinned word of failures.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Bans = 1,
    AutomaticBans = 2,
    /// With its lists, and the allow entries that were `set`.
    Policy = 4,
    Usage = 8,
    Known = 16,
}

impl Part {
    pub const ALL: [Self; 5] =
        [Self::Bans, Self::AutomaticBans, Self::Policy, Self::Usage, Self::Known];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bans => "bans",
            Self::AutomaticBans => "automatic bans",
            Self::Policy => "policy and lists",
            Self::Usage => "figures of usage",
            Self::Known => "known clients",
        }
    }

    /// For an attachment that has ended.
    pub(super) fn lost(self, dir: &StateDir, error: &anyhow::Error) -> Problem {
        Problem::new(
            format!(
                "the last changes to the {} are not saved in {:?}: {error:#}",
                self.name(),
                dir.path
            ),
            "make room there or let limiter write to it, and make those changes again",
        )
    }

    pub fn not_saved(self, error: &anyhow::Error) -> Problem {
        let error = cause_of(error);
        Problem::new(
            format!("the {} are not saved: {error}", self.name()),
            "make room in the state directory or let limiter write to it, and run `limiter save`",
        )
    }
}

pub(super) fn state_dir(pins: &Path) -> Result<Option<StateDir>> {
    let bytes = bytes_if_pinned(&pins.join(STATE_DIR))?;
    Ok(bytes.map(|bytes| StateDir { path: OsString::from_vec(bytes).into() }))
}

impl State {
    pub fn state_dir(&self) -> Result<Option<StateDir>> {
        state_dir(&self.dir)
    }

    pub(super) fn set_state_dir(&self, dir: &StateDir) -> Result<()> {
        self.control().has_unsaved_bans.set(1);
        repin_bytes(&self.dir.join(STATE_DIR), dir.path.as_os_str().as_encoded_bytes())
    }

    /// What a save writes, in words.
    pub fn saved_parts(&self) -> Result<Vec<&'static str>> {
        let mut parts = Vec::new();
        if self.state_dir()?.is_some() {
            parts.push("bans");
            if self.manifest.trial.is_none() {
                parts.extend(self.provenance().is_whole().then_some("policy"));
                parts.push("lists");
            }
        }
        parts.extend(self.has_had_customers()?.then_some("usage"));
        Ok(parts)
    }

    pub fn is_unsaved(&self, part: Part) -> bool {
        self.control().saving.failures.get() & part as u64 != 0
    }

    pub fn is_behind_on_disk(&self) -> bool {
        self.awaits_restore() || self.control().saving.failures.get() != 0
    }

    /// What `status` says of the disk.
    pub(super) fn saving_troubles(&self) -> Vec<Problem> {
        let awaits_restore = self.awaits_restore();
        let unrestored =
            awaits_restore.then(|| not_restored(&anyhow!("they have not been read yet")));
        let failed = Part::ALL.into_iter().filter(|part| self.is_unsaved(*part));
        let failed = failed.filter(|part| !awaits_restore || *part != Part::Bans);
        let unsaved = failed.map(|part| part.not_saved(&anyhow!("the last attempt failed")));
        unrestored.into_iter().chain(unsaved).collect()
    }

    /// A policy on trial is not saved until it is confirmed.
    pub(super) fn save_policy(&self, dir: &StateDir) -> Result<()> {
        if self.manifest.trial.is_some() || has_come_undone(self) {
            return Ok(());
        }
        dir.write_policy(self.policy(), self.provenance())
    }
}

pub(super) fn not_restored(error: &anyhow::Error) -> Problem {
    Problem::new(
        format!("the saved bans are not in force: {}", cause_of(error)),
        "run `limiter save`, which restores them first; their files are kept until then",
    )
}
