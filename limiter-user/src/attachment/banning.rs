//! Changes an attachment's bans.

use anyhow::Result;

use super::{Editor, editor::Operation, saved_parts::Part};
use crate::{
    bans::{Ban, BanChange, Moment, Source, Uptime},
    problem::{Problem, cause_of},
};

impl Editor {
    /// Changes no ban yet, so that a command can be refused on any interface before it acts on one.
    pub fn prepare_bans(&self, bans: Vec<Ban>, source: Source) -> Result<BanChange> {
        if bans.is_empty() {
            return Ok(BanChange::default());
        }
        let state = &self.attachment.state;
        let has_copies = state.has_shared_bans() || state.state_dir()?.is_some();
        state.bans()?.prepare(bans, source, has_copies, Moment::now())
    }

    pub fn commit_bans(&mut self, change: &BanChange) -> Result<()> {
        if change.bans.is_empty() {
            return Ok(());
        }
        self.perform(Operation::Bans, |editor| {
            // If this command is killed, the next one writes the file anew.
            let was_saved = !editor.attachment.state.has_unsaved_bans();
            editor.attachment.state.control().has_unsaved_bans.set(1);
            editor.attachment.state.bans()?.commit(change)?;
            if was_saved {
                editor.attachment.state.try_to_append(change);
            }
            if change.bans.iter().any(|ban| ban.is_lifted && ban.is_automatic()) {
                editor.save_or_warn(Part::AutomaticBans);
            }
            if !change.imposes_any() {
                let cleared = editor.clear_filter_if_none_is_left();
                editor.note_tidying(cleared);
            }
            Ok(())
        })
    }

    /// The first narrow ban loads the policy again, so that replies can be told from the rest. A
    /// policy on trial has to stay as it is.
    pub(super) fn track_for_narrow_bans(&mut self) {
        let Some(warning) = self.attachment.untracked_narrow_bans() else { return };
        if self.attachment.state.trial_left().is_some() || self.attachment.has_come_undone() {
            return self.warn(warning);
        }
        if let Err(error) = self.swap(self.same_policy()) {
            let cause = format!("{}: {}", warning.cause, cause_of(&error));
            self.warn(Problem { cause, ..warning });
        }
    }

    /// From now on this node keeps its unbans, as others may have copies of its bans.
    pub fn share_bans(&mut self) -> Result<()> {
        if self.attachment.state.has_shared_bans() {
            return Ok(());
        }
        self.perform(Operation::Bans, |editor| {
            let control = editor.attachment.state.control();
            control.has_unsaved_bans.set(1);
            control.has_shared_bans.set(1);
            Ok(())
        })
    }

    /// With the last ban gone, no packet need be looked up for the marks that it left.
    fn clear_filter_if_none_is_left(&self) -> Result<()> {
        let bans = self.attachment.state.bans()?;
        if !bans.has_any_in_trie(Uptime::now())? {
            bans.rebuild_filter(Uptime::now())?;
        }
        Ok(())
    }
}
