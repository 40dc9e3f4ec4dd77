//! Ends a trial before its deadline, for the new policy or for the old.

use anyhow::{Result, bail};

use super::{
    Attachment, Change, Editor, PinRoot, Program, editor::Operation, lifecycle::not_confirmed,
    migrate::OnTrial,
};
use crate::{
    kernel::bpf::manifest::{Manifest, generation_dir},
    problem::Problem,
};

impl Editor {
    /// Makes the policy on trial permanent.
    pub fn confirm(root: &PinRoot, name: &str) -> Result<Self> {
        let mut editor = Self::open_with(root, name, OnTrial::Confirm)?.unless_undone()?;
        let manifest = &editor.attachment.state.manifest;
        if manifest.trial.is_some() {
            editor.perform(Operation::Confirm, |editor| editor.swap(editor.same_policy()))?;
        } else if !editor.is_second_try(Operation::Confirm) || manifest.failed_trial.is_some() {
            bail!(editor.attachment.no_trial());
        }
        // The trial's bans now stay, so a cluster may have them.
        editor.attachment.state.control().ban_changes.add(1);
        Ok(editor)
    }

    /// Brings back the policy from before the trial, as the deadline would.
    pub fn revert(root: &PinRoot, name: &str) -> Result<Self> {
        let mut editor = Self::open_even_if_undone(root, name)?;
        let state = &editor.attachment.state;
        let Some(trial) = state.manifest.trial else {
            if editor.is_second_try(Operation::Revert) {
                return Ok(editor);
            }
            bail!(editor.attachment.no_trial());
        };
        // The program that waits for the deadline keeps the trial's rates until then.
        let fallback = Manifest::open(&generation_dir(&state.dir, trial.fallback))?;
        let provenance = Some(fallback.provenance.clone());
        let change = Change { provenance, ..fallback.policy.clone().into() };
        let reverted = editor.perform(Operation::Revert, |editor| {
            editor.swap_in(change, |state, change| Program::returning(state, &fallback, change))
        });
        if reverted.is_err()
            && editor.attachment.state.trial_left().is_some_and(|left| left.is_zero())
        {
            // The deadline came first.
            editor.attachment = Attachment::open_even_if_undone(root, name)?;
            return Ok(editor);
        }
        reverted.map(|()| editor)
    }
}

impl Attachment {
    pub fn refuse_during_trial(&self) -> Result<()> {
        let Some(left) = self.state.trial_left() else { return Ok(()) };
        let interface = &self.interface;
        let ending = if self.is_on_trial() { "detach" } else { "revert" };
        bail!(Problem::new(
            format!("{interface} has a policy on trial for another {} s", left.as_secs() + 1),
            format!(
                "keep it with `limiter confirm {interface}`, or end it now with `limiter {ending} {interface}`"
            ),
        ))
    }

    pub(super) fn no_trial(&self) -> Problem {
        if self.is_on_trial() || self.has_come_undone() {
            return not_confirmed(&self.interface);
        }
        let manifest = &self.state.manifest;
        let outcome = match manifest.trial.is_some() || manifest.failed_trial.is_some() {
            true => "the last one has ended, and the old policy has returned",
            false => "the one in force stays",
        };
        Problem::new(
            format!("{} has no policy on trial: {outcome}", self.interface),
            "see what is in force with `limiter status --verbose`, and apply the policy that you want",
        )
    }
}
