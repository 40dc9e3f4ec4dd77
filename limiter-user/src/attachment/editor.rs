//! The course of every command that changes an attachment.
//!
//! It *prepares*, which may fail and changes nothing in force. It *commits* in one step. Then it
//! *tidies*, which cannot fail it: tidying goes by whatever is in force, and the next command
//! repeats it until it has succeeded.

use anyhow::{Result, bail};

use super::{Attachment, Part, lifecycle::not_confirmed, lock::Lock, tc_setup};
use crate::{bans::Ban, kernel::bpf::clock, problem::Problem};

/// Part of the pinned format.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Attach = 1,
    Change,
    Confirm,
    Revert,
    Bans,
}

impl Operation {
    fn numbered(number: u64) -> Option<Self> {
        let all = [Self::Attach, Self::Change, Self::Confirm, Self::Revert, Self::Bans];
        all.into_iter().find(|operation| *operation as u64 == number)
    }
}

/// An attachment that no other command can change meanwhile.
pub struct Editor {
    pub attachment: Attachment,
    /// What an earlier command had left unfinished.
    interrupted: Option<Operation>,
    /// Whether all the tidying so far has succeeded.
    is_tidy: bool,
    pub(super) restored: Vec<Ban>,
    pub(super) warnings: Vec<Problem>,
    _lock: Lock,
}

impl Editor {
    pub(super) fn new(attachment: Attachment, lock: Lock) -> Self {
        Self {
            attachment,
            interrupted: None,
            is_tidy: true,
            restored: Vec::new(),
            warnings: Vec::new(),
            _lock: lock,
        }
    }

    pub(super) fn unless_undone(self) -> Result<Self> {
        if self.attachment.has_come_undone() {
            bail!(not_confirmed(&self.attachment.interface));
        }
        Ok(self)
    }

    pub(super) fn resume(&mut self) {
        self.interrupted = Operation::numbered(self.attachment.state.control().unfinished.get());
        if self.interrupted.is_some() || self.attachment.state.is_behind_on_disk() {
            self.remove_unused();
            self.conclude(Operation::Change);
        }
    }

    /// Whether this command may be a second try, which finds its change made already.
    pub fn is_second_try(&self, operation: Operation) -> bool {
        self.interrupted == Some(operation)
    }

    /// `commit` prepares, and ends with the step that counts. Its error means that nothing changed.
    pub(super) fn perform(
        &mut self,
        operation: Operation,
        commit: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.attachment.state.control().unfinished.set(operation as u64);
        let committed = commit(self);
        self.conclude(operation);
        committed
    }

    pub(super) fn conclude(&mut self, operation: Operation) {
        let parts = if operation == Operation::Bans { &[Part::Bans][..] } else { &Part::ALL };
        for &part in parts {
            // No command changes them, and they take long to read.
            if part != Part::Known || self.attachment.state.is_unsaved(part) {
                self.save_or_warn(part);
            }
        }
        self.track_for_narrow_bans();
        if self.is_tidy && !self.attachment.state.is_behind_on_disk() {
            self.attachment.state.control().unfinished.set(0);
        }
    }

    /// Takes away the programs, pins and devices that the policy in force does not need.
    pub(super) fn remove_unused(&mut self) {
        // The next change rewrites the set of plans that a slow packet may still be reading.
        clock::outlast_running_packets();
        let state = &self.attachment.state;
        let removed =
            state.sweep().and_then(|()| tc_setup::prune(&state.dir, state.manifest.tc_setup));
        clock::sleep_until(state.manifest.registry.settled_at());
        self.note_tidying(removed);
    }

    pub(super) fn note_tidying(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.is_tidy = false;
            self.warn(untidy(&self.attachment.interface.name, &error));
        }
    }

    pub fn warn(&mut self, warning: Problem) {
        if self.warnings.iter().all(|earlier| earlier.cause != warning.cause) {
            self.warnings.push(warning);
        }
    }

    /// What the operator should hear of the work so far.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.warnings)
    }

    /// Lets other commands have the interface.
    pub fn finish(self) -> Attachment {
        self.attachment
    }
}

pub(super) fn untidy(interface: &str, error: &anyhow::Error) -> Problem {
    Problem::new(
        format!("limiter could not tidy up on {}: {error:#}", interface.escape_debug()),
        "run the command again",
    )
}

impl Attachment {
    /// Says so if a command was cut short, and none is at work.
    pub(super) fn unfinished_command(&self) -> Result<Option<Problem>> {
        let has_begun = || self.state.control().unfinished.get() != 0;
        // The command may finish between the first two looks.
        let is_abandoned = has_begun() && !Lock::is_taken(&self.state.dir)? && has_begun();
        // Trouble with the disk has warnings of its own.
        Ok((is_abandoned && !self.state.is_behind_on_disk()).then(|| {
            Problem::new(
                format!("the last command on {} did not finish", self.interface),
                "run it again; any other change tidies up after it too",
            )
        }))
    }
}
