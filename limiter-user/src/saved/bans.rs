//! The files of bans.
//!
//! A command appends what it changed, so its cost does not grow with the number of bans. The program
//! imposes its own bans with no command running, so those have a file that `limiter save` replaces.

use std::io;

use super::{StateDir, records::RecordFile};
use crate::{
    bans::{
        Moment,
        disk::{Record, SavedBans},
    },
    problem::Problem,
};

impl StateDir {
    /// Also gives a warning for each file that is not whole.
    pub fn read_bans(&self, now: Moment) -> io::Result<(SavedBans, Vec<Problem>)> {
        let files = [self.bans().read()?, self.automatic_bans().read()?];
        let damage = files.iter().filter_map(|file| file.damage.as_ref());
        let warnings =
            damage.map(|damage| damage.warning("bans", "have your tools send their bans again"));
        let warnings = warnings.collect();
        Ok((SavedBans::replay(files.map(|file| file.records), now), warnings))
    }

    /// Gives the length of the file.
    pub fn write_bans(&self, records: &[Record]) -> io::Result<u64> {
        self.bans().replace(records)
    }

    /// Fails unless the file has this stamp, and gives the number of bytes added.
    pub fn append_bans(&self, record: &Record, stamp: u64) -> io::Result<u64> {
        self.bans().append(record, stamp)
    }

    /// Tells the file as it is now from any other.
    pub fn stamp_of_bans(&self) -> io::Result<u64> {
        self.bans().stamp()
    }

    pub fn has_whole_bans(&self) -> io::Result<bool> {
        self.bans().is_whole()
    }

    pub fn write_automatic_bans(&self, records: &[Record]) -> io::Result<()> {
        self.automatic_bans().replace(records).map(drop)
    }

    fn bans(&self) -> RecordFile {
        self.file("bans", "bans")
    }

    fn automatic_bans(&self) -> RecordFile {
        self.file("automatic-bans", "bans")
    }
}
