//! Changes an attachment's bans, and has its program look for them only while there are any.

use anyhow::Result;

use super::{Change, Editor, editor::Operation, saving::Part};
use crate::bans::{Ban, BanChange, Moment, Source, Uptime};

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
            editor.put_in_force(change)?;
            if was_saved {
                editor.attachment.state.try_to_append(change);
            }
            if change.bans.iter().any(|ban| ban.is_lifted && ban.is_automatic()) {
                editor.save_or_warn(Part::AutomaticBans);
            }
            if !change.imposes_any() {
                let stopped = editor.stop_looking_if_none_is_left();
                editor.note_tidying(stopped);
            }
            Ok(())
        })
    }

    /// The first ban loads a program, which a short one would spend its time waiting for.
    pub fn expect_bans(&mut self) -> Result<()> {
        if self.attachment.state.manifest.bans.manual {
            return Ok(());
        }
        self.perform(Operation::Bans, Self::start_looking)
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

    pub(super) fn put_in_force(&mut self, change: &BanChange) -> Result<()> {
        if change.imposes_any() && !self.attachment.state.manifest.bans.manual {
            self.start_looking()?;
        }
        self.attachment.state.bans()?.commit(change)
    }

    fn start_looking(&mut self) -> Result<()> {
        self.swap(Change { expects_ban: true, ..self.same_policy() })
    }

    /// With the last ban gone, packets need not pay for looking.
    fn stop_looking_if_none_is_left(&mut self) -> Result<()> {
        let state = &self.attachment.state;
        let can_swap = state.trial_left().is_none() && !self.attachment.has_come_undone();
        if state.manifest.bans.manual && can_swap && !state.bans()?.has_any_in_trie(Uptime::now())?
        {
            self.swap(self.same_policy())?;
        }
        Ok(())
    }
}
