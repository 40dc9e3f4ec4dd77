//! The known sources. They are hashes and not addresses, so the secret is kept with them.

use std::{io, time::Duration};

use limiter_common::layout::{key::HashSecret, sharing::MOST_LINES};
use serde::{Deserialize, Serialize};

use super::{StateDir, records::RecordFile};

/// The most that one damaged line can lose.
const SOURCES_IN_A_RECORD: usize = 5000;

/// With more than so many, a file is left alone until it is this old.
const MANY: usize = 50_000;
const REST: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub struct SavedKnown {
    pub secret: HashSecret,
    pub lines: u32,
    pub sources: Vec<KnownSource>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Numbers", into = "Numbers")]
pub struct KnownSource {
    pub slot: u32,
    /// As the data path has them, without their times.
    pub entry: u64,
    pub history: u64,
    pub idle_seconds: u64,
    pub age_seconds: u64,
}

type Numbers = (u32, u64, u64, u64, u64);

impl From<Numbers> for KnownSource {
    fn from((slot, entry, history, idle_seconds, age_seconds): Numbers) -> Self {
        Self { slot, entry, history, idle_seconds, age_seconds }
    }
}

impl From<KnownSource> for Numbers {
    fn from(source: KnownSource) -> Self {
        (source.slot, source.entry, source.history, source.idle_seconds, source.age_seconds)
    }
}

impl StateDir {
    fn known_file(&self) -> RecordFile {
        self.file("known", "known")
    }

    /// Nothing, if there are none that can be used.
    pub fn read_known(&self) -> io::Result<Option<SavedKnown>> {
        let records = self.known_file().read::<SavedKnown>()?.records.into_iter();
        let all = records.reduce(|mut all, mut more| {
            all.sources.append(&mut more.sources);
            all
        });
        Ok(all.filter(|all| (1..=MOST_LINES).contains(&all.lines)))
    }

    pub fn write_known(&self, known: &SavedKnown, is_last: bool) -> io::Result<()> {
        let file = self.known_file();
        let age = file
            .path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .map(|time| time.elapsed());
        let is_resting = known.sources.len() > MANY && matches!(age, Ok(Ok(age)) if age < REST);
        if (is_resting && !is_last) || (known.sources.is_empty() && age.is_err()) {
            return Ok(());
        }
        let records = known.sources.chunks(SOURCES_IN_A_RECORD);
        let records = records.map(|sources| SavedKnown { sources: sources.into(), ..*known });
        file.replace(&Vec::from_iter(records)).map(drop)
    }
}
