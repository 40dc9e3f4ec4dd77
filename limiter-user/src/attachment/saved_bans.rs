//! Keeps the kernel's bans and the saved ones in step.

use std::time::Duration;

use anyhow::Result;

use super::{Editor, State, saved_parts::not_restored};
use crate::{
    bans::{
        Ban, BanChange, Date, Moment, Source,
        disk::{Record, SavedBans},
    },
    policy::Prefix,
    problem::Problem,
    saved::StateDir,
};

/// The file is rewritten once it has doubled, and grown by at least this much.
const FEWEST_APPENDED_BYTES: u64 = 1 << 16;

/// A larger step of the date makes the saved ends wrong enough to go through them again.
const TOLERATED_STEP: Duration = Duration::from_secs(2);

impl Editor {
    /// Imposes the saved bans if that is due, and writes the file unless it is up to date.
    pub(super) fn sync_bans(&mut self, dir: &StateDir) -> Result<()> {
        let state = &self.attachment.state;
        let now = Moment::now();
        let is_foreign = state.is_foreign(dir)?;
        if !is_foreign && !state.is_restore_due(now) && !state.has_unsaved_bans() {
            return Ok(());
        }
        let (saved, warnings) = dir.read_bans(now)?;
        // A damaged file may have lost an unban, which the kernel has not.
        if is_foreign && warnings.is_empty() {
            state.control().awaits_restore.set(1);
        }
        let is_restore_due = state.is_restore_due(now);
        warnings.into_iter().for_each(|warning| self.warn(warning));
        if is_restore_due && let Err(error) = self.restore(&saved) {
            // Changes that were made meanwhile are saved all the same.
            let state = &self.attachment.state;
            if state.control().bans.commits.get() != 0 {
                state.write_bans(dir, saved, false)?;
            }
            return Err(error);
        }
        self.attachment.state.write_bans(dir, saved, true)?;
        let control = self.attachment.state.control();
        control.saving.date_of_boot.set(now.date_of_boot().milliseconds().max(1));
        Ok(())
    }

    fn restore(&mut self, saved: &SavedBans) -> Result<()> {
        if saved.is_shared {
            self.attachment.state.control().has_shared_bans.set(1);
        }
        let change = self.prepare_bans(saved.current(), Source::Copy)?;
        if !change.bans.is_empty() {
            self.attachment.state.bans()?.commit(&change)?;
        }
        self.attachment.state.control().awaits_restore.set(0);
        self.restored.extend(change.bans.into_iter().filter(|ban| !ban.is_lifted));
        Ok(())
    }

    /// The bans that have come back from the disk, in the order of their prefixes.
    pub fn restored_bans(&self) -> &[Ban] {
        &self.restored
    }
}

impl State {
    pub fn has_shared_bans(&self) -> bool {
        self.control().has_shared_bans.get() != 0
    }

    pub(super) fn awaits_restore(&self) -> bool {
        self.control().awaits_restore.get() != 0
    }

    /// Whether the saved bans have yet to be restored, and written back to one file.
    pub(super) fn owes_restored_bans(&self) -> bool {
        self.awaits_restore() || self.control().saving.date_of_boot.get() == 0
    }

    pub(super) fn has_unsaved_bans(&self) -> bool {
        self.control().has_unsaved_bans.get() != 0
    }

    /// Whether the file is not as this attachment left it, as when its filesystem is mounted late.
    fn is_foreign(&self, dir: &StateDir) -> Result<bool> {
        Ok(dir.stamp_of_bans()? != self.control().saving.bans_stamp.get())
    }

    /// The saved bans that the kernel has not been given.
    pub fn bans_only_on_disk(&self) -> Result<Vec<Ban>> {
        let has_any = self.awaits_restore() || self.control().has_dormant_bans.get() != 0;
        let Some(dir) = self.state_dir()?.filter(|_| has_any) else { return Ok(Vec::new()) };
        let (saved, _) =
            dir.read_bans(Moment::now()).map_err(|error| not_restored(&error.into()))?;
        Ok(if self.awaits_restore() {
            saved.bans().cloned().collect()
        } else {
            saved.dormant().cloned().collect()
        })
    }

    /// After an attach, and once the date has been set, which may wake dormant bans.
    pub(super) fn is_restore_due(&self, now: Moment) -> bool {
        let then = Date::from_milliseconds(self.control().saving.date_of_boot.get());
        let now = now.date_of_boot();
        self.awaits_restore() || then.until(now).max(now.until(then)) > TOLERATED_STEP
    }

    /// Has the next save write the file anew, if it has been damaged.
    pub(super) fn verify_saved_bans(&self, dir: &StateDir) {
        if !dir.has_whole_bans().is_ok_and(|is_whole| is_whole) {
            self.control().has_unsaved_bans.set(1);
        }
    }

    /// A short cut for a file that was up to date before `change`. If it is not taken, the file
    /// counts as out of date, and writing it anew reports any trouble.
    pub(super) fn try_to_append(&self, change: &BanChange) {
        let saving = &self.control().saving;
        let now = Moment::now();
        let appends_left = saving.appends_left.get();
        if appends_left == 0 || self.is_restore_due(now) {
            return;
        }
        let append = || {
            let Some(dir) = self.state_dir()? else { return Ok(()) };
            let record = Record::of(&change.bans, self.has_shared_bans(), now);
            let added = dir.append_bans(&record, saving.bans_stamp.get())?;
            saving.appends_left.set(appends_left.saturating_sub(added));
            self.note_saved(&dir, unbanned(&change.bans), now)?;
            anyhow::Ok(())
        };
        let _ = append();
    }

    /// For an attachment that has ended, and so can be given no more bans. Gives its warnings.
    pub(super) fn save_last_bans(&self, dir: &StateDir) -> Result<Vec<Problem>> {
        let now = Moment::now();
        let mut warnings = Vec::new();
        let is_foreign = self.is_foreign(dir)?;
        if self.has_unsaved_bans() || self.awaits_restore() {
            let (saved, damage) = dir.read_bans(now)?;
            warnings = damage;
            self.write_bans(dir, saved, !is_foreign && !self.is_restore_due(now))?;
        } else if is_foreign {
            // The file of automatic bans is not this attachment's either.
            return Ok(warnings);
        }
        self.save_automatic_bans(dir)?;
        Ok(warnings)
    }

    fn write_bans(&self, dir: &StateDir, saved: SavedBans, are_restored: bool) -> Result<()> {
        let saving = &self.control().saving;
        let now = Moment::now();
        let held = self.bans()?.in_trie(now.uptime, |_| true)?;
        let unbanned = unbanned(&held);
        let is_shared = self.has_shared_bans() || saved.is_shared;
        self.control().has_dormant_bans.set(saved.dormant().next().is_some().into());
        let length = dir.write_bans(&saved.merged(held, are_restored, is_shared))?;
        saving.appends_left.set(length.max(FEWEST_APPENDED_BYTES));
        self.note_saved(dir, unbanned, now)
    }

    fn note_saved(&self, dir: &StateDir, unbanned: Vec<Prefix>, now: Moment) -> Result<()> {
        self.control().saving.bans_stamp.set(dir.stamp_of_bans()?);
        // Outside a cluster, the disk had the only copy of the bans that were lifted.
        if !unbanned.is_empty() && !self.has_shared_bans() {
            self.bans()?.forget_unbans(unbanned, now.uptime)?;
        }
        self.control().has_unsaved_bans.set(0);
        Ok(())
    }

    /// The file of the other bans must be up to date, as it takes over those that were restored.
    pub(super) fn save_automatic_bans(&self, dir: &StateDir) -> Result<()> {
        let now = Moment::now();
        let mut bans = self.bans()?.of_the_program(now)?;
        bans.retain(Ban::is_passed_on);
        Ok(dir.write_automatic_bans(&Record::each_of(&bans, now))?)
    }
}

fn unbanned(bans: &[Ban]) -> Vec<Prefix> {
    bans.iter().filter(|ban| ban.is_lifted).map(|unban| unban.prefix).collect()
}
