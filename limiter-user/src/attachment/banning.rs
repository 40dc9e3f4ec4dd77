//! Changes an attachment's bans, and has its program look for them only while there are any.

use anyhow::Result;

use super::{Change, Editor};
use crate::{
    bans::{ActiveBan, BanChange},
    kernel::bpf::clock,
    problem::Problem,
};

impl Editor {
    /// Changes no ban yet, so that a command can be refused on any interface before it acts on one.
    pub fn prepare_bans(&mut self, bans: Vec<ActiveBan>) -> Result<BanChange> {
        if bans.is_empty() {
            return Ok(BanChange::default());
        }
        self.attachment.state.bans()?.prepare(bans, clock::now())
    }

    /// Gives a warning if the change is in force, but would not outlast a reboot.
    pub fn commit_bans(&mut self, change: &BanChange) -> Result<Option<Problem>> {
        if change.bans.is_empty() {
            return Ok(None);
        }
        let (state, imposes) =
            (&self.attachment.state, change.bans.iter().any(|its| its.until != 0));
        if imposes && !state.manifest.bans.manual {
            self.swap(Change { expects_ban: true, ..state.policy().clone().into() })?;
        }
        let (state, bans) = (&self.attachment.state, self.attachment.state.bans()?);
        let saving = state.state_dir()?.map(|dir| (dir.begin_change(state), dir));
        bans.commit(change)?;
        let warning = saving.and_then(|(was_in_step, dir)| {
            dir.note_saving(state, dir.save_change(state, change, was_in_step)).err()
        });
        // With the last ban gone, packets need not pay for looking.
        if !imposes
            && state.manifest.bans.manual
            && state.trial_left().is_none()
            && !bans.has_any_in_trie(clock::now())?
        {
            self.swap(state.policy().clone().into())?;
        }
        Ok(warning)
    }
}
