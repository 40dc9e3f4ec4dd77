//! All that is on disk. Every file is a [`records::RecordFile`], so there is one way to write,
//! to version and to recover.

mod bans;
mod exemptions;
mod floods;
mod known;
mod lists;
mod policy;
mod records;
mod usage;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use floods::MOST_FLOOD_BYTES;
pub use known::{KnownSource, SavedKnown};
use records::RecordFile;
pub use usage::SavedUsage;

/// Where usage and floods are kept if no state directory is given.
pub const DEFAULT_RECORDS_DIR: &str = "/var/lib/limiter";

/// One interface's own directory.
#[derive(Clone, Default, PartialEq)]
pub struct StateDir {
    pub path: PathBuf,
}

impl StateDir {
    pub fn new(parent: &Path, interface: &str) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(parent)?.join(interface) })
    }

    fn file(&self, name: &str, kind: &'static str) -> RecordFile {
        RecordFile { path: self.path.join(name), kind }
    }
}
