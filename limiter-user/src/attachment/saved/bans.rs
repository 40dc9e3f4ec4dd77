//! Keeps the files of bans in step with the kernel.
//!
//! A command appends what it changed, so its cost does not grow with the number of bans. The program
//! imposes its own bans with no command running, so those have a file that `limiter save` replaces.

use anyhow::Result;
use limiter_common::layout::control::BanCounts;

use super::{
    StateDir,
    ban_record::{BanRecord, Moment},
    records::RecordFile,
};
use crate::{
    attachment::{Editor, State},
    bans::{ActiveBan, BanChange},
    policy::Prefix,
    problem::Problem,
};

/// The most that one damaged line of a rewritten file can lose.
const BANS_IN_A_RECORD: usize = 1000;

/// The file is rewritten once it has doubled, and grown by at least this much.
const FEWEST_APPENDED_BYTES: u64 = 1 << 16;

/// A larger step of the date, in milliseconds, makes the saved ends wrong enough to write again.
const TOLERATED_STEP: u64 = 2000;

impl Editor {
    /// Imposes the bans that `dir` holds. Gives their prefixes, and a warning for whatever went wrong.
    pub fn restore_bans(&mut self, dir: &StateDir) -> (Vec<Prefix>, Vec<Problem>) {
        let (bans, mut warnings) = dir.read_bans();
        let restored = self.prepare_bans(bans).and_then(|change| {
            self.commit_bans(&change)?;
            Ok(change
                .bans
                .chunk_by(|a, b| a.prefix == b.prefix)
                .map(|bans| bans[0].prefix)
                .collect())
        });
        if let Err(error) = &restored {
            warnings.push(lost(&dir.bans(), &format!("{error:#}")));
        }
        (restored.unwrap_or_default(), warnings)
    }
}

fn lost(file: &RecordFile, flaw: &str) -> Problem {
    let kept = file.set_aside().unwrap_or(file.path.clone());
    Problem::new(
        format!("some or all of the bans in {:?} are lost: {flaw}", file.path),
        format!("have your tools send their bans again; the file is kept as {kept:?}"),
    )
}

impl StateDir {
    /// The prefix of each ban that has not ended.
    pub fn banned(&self) -> impl Iterator<Item = Prefix> {
        let files = [self.bans(), self.automatic_bans()].into_iter();
        let bans =
            files.flat_map(|file| BanRecord::replay(file.read(usize::MAX).records, Moment::now()));
        bans.map(|ban| ban.prefix)
    }

    /// The bans that have not ended, and a warning for each file that is not whole.
    fn read_bans(&self) -> (Vec<ActiveBan>, Vec<Problem>) {
        let (mut bans, mut warnings) = (Vec::new(), Vec::new());
        for file in [self.bans(), self.automatic_bans()] {
            let contents = file.read(usize::MAX);
            bans.extend(BanRecord::replay(contents.records, Moment::now()));
            warnings.extend(contents.flaw.map(|flaw| lost(&file, &flaw)));
        }
        // An automatic ban can be in both files, and the last of the two is the one that stays.
        bans.sort_by_key(|ban| (ban.prefix, ban.until));
        (bans, warnings)
    }

    /// Whether the file holds what the trie does. Ask before a change, and pass the answer on.
    pub(in crate::attachment) fn begin_change(&self, state: &State) -> bool {
        let was_in_step = self.is_in_step(state);
        // If this command is killed, the next one writes the file anew.
        counts(state).saved_bytes.set(0);
        was_in_step
    }

    pub(in crate::attachment) fn save_change(
        &self,
        state: &State,
        change: &BanChange,
        was_in_step: bool,
    ) -> Result<()> {
        let (file, counts) = (self.bans(), counts(state));
        if was_in_step && counts.appends_left.get() > 0 {
            let before = file.length();
            file.append(&BanRecord::of(&change.bans, Moment::now()))?;
            let appended = file.length().saturating_sub(before);
            counts.appends_left.set(counts.appends_left.get().saturating_sub(appended));
            counts.saved_bytes.set(file.length());
        } else {
            self.rewrite(state)?;
        }
        if change.bans.iter().any(|ban| ban.is_automatic() && ban.until == 0) {
            self.save_automatic(state)?;
        }
        Ok(())
    }

    /// Writes nothing that is on the disk already.
    pub(super) fn save_bans(&self, state: &State) -> Result<()> {
        if !self.is_in_step(state) {
            self.rewrite(state)?;
        }
        self.save_automatic(state)
    }

    fn is_in_step(&self, state: &State) -> bool {
        let (counts, length) = (counts(state), self.bans().length());
        length != 0
            && counts.saved_bytes.get() == length
            && counts.saved_epoch.get().abs_diff(Moment::now().date_of_boot()) <= TOLERATED_STEP
    }

    fn rewrite(&self, state: &State) -> Result<()> {
        let (file, counts, moment) = (self.bans(), counts(state), Moment::now());
        self.create()?;
        file.replace(&records(&state.bans()?.in_trie(moment.now, |_| true)?, moment))?;
        counts.saved_epoch.set(moment.date_of_boot());
        counts.appends_left.set(file.length().max(FEWEST_APPENDED_BYTES));
        counts.saved_bytes.set(file.length());
        Ok(())
    }

    fn save_automatic(&self, state: &State) -> Result<()> {
        let (file, moment) = (self.automatic_bans(), Moment::now());
        let mut bans = state.bans()?.evictable()?;
        bans.retain(|ban| ban.until > moment.now && !ban.is_on_trial);
        let saved = file.read::<BanRecord>(1);
        if bans.is_empty() && saved.records.is_empty() && saved.flaw.is_none() {
            return Ok(());
        }
        Ok(file.replace(&records(&bans, moment))?)
    }

    fn bans(&self) -> RecordFile {
        RecordFile::new(&self.path, "bans", "bans")
    }

    fn automatic_bans(&self) -> RecordFile {
        RecordFile::new(&self.path, "automatic-bans", "bans")
    }
}

fn counts(state: &State) -> &BanCounts {
    &state.control().bans
}

fn records(bans: &[ActiveBan], moment: Moment) -> Vec<BanRecord> {
    bans.chunks(BANS_IN_A_RECORD).map(|bans| BanRecord::of(bans, moment)).collect()
}
