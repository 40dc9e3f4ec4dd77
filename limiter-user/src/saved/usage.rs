//! What each customer has used, since the file was begun.

use std::{fs::File, io};

use serde::{Deserialize, Serialize};

use super::{
    StateDir,
    records::{RecordFile, create_dir},
};
use crate::{
    counters::{Usage, UsageByName},
    problem::Problem,
};

/// The most that one damaged line can lose.
const CUSTOMERS_IN_A_RECORD: usize = 100;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record<Name> {
    Id(u64),
    /// Each with its [`Usage::figures`].
    Customers(Vec<(Name, [[u64; 2]; 4])>),
}

#[derive(Default)]
pub struct SavedUsage {
    /// It is drawn when the file is begun, and tells this file from any other.
    pub id: Option<u64>,
    pub usage: UsageByName,
}

impl StateDir {
    /// Keeps other commands from saving usage, for as long as the result is held.
    pub fn lock_usage(&self) -> io::Result<File> {
        create_dir(&self.path)?;
        let lock = File::open(&self.path)?;
        lock.lock().map(|()| lock)
    }

    pub fn read_usage(&self) -> io::Result<SavedUsage> {
        let mut saved = SavedUsage::default();
        for record in self.usage().read::<Record<String>>()?.records {
            match record {
                Record::Id(id) => saved.id = Some(id),
                Record::Customers(rows) => {
                    let each = rows
                        .into_iter()
                        .map(|(name, figures)| (name, Usage::from_figures(figures)));
                    saved.usage.0.extend(each);
                }
            }
        }
        Ok(saved)
    }

    pub fn write_usage(&self, id: u64, usage: &UsageByName) -> io::Result<()> {
        let rows: Vec<_> = usage.0.iter().map(|(name, usage)| (name, usage.figures())).collect();
        let mut records = vec![Record::Id(id)];
        records
            .extend(rows.chunks(CUSTOMERS_IN_A_RECORD).map(|rows| Record::Customers(rows.into())));
        self.usage().replace(&records).map(drop)
    }

    /// Says so for as long as a damaged file is kept, as bills may be too low.
    pub fn lost_usage(&self) -> Option<Problem> {
        let kept = self.usage().damaged_path();
        kept.exists().then(|| {
            Problem::new(
                format!("the saved usage was damaged, so some figures may be too low; it is kept as {kept:?}"),
                "compare them with your last reading, and then remove that file",
            )
        })
    }

    fn usage(&self) -> RecordFile {
        self.file("usage", "usage")
    }
}

#[test]
fn version_1_never_changes() {
    let parent = tempfile::tempdir().unwrap();
    let dir = StateDir { path: parent.path().join("eth0") };
    let usage = Usage::from_figures([[1, 2], [3, 4], [5, 6], [7, 8]]);
    dir.write_usage(9, &UsageByName([("a\n".into(), usage)].into())).unwrap();
    let text = std::fs::read_to_string(dir.usage().path).unwrap();
    let lines: Vec<_> = text.lines().map(|line| line.split_once(' ').unwrap().1).collect();
    assert_eq!(
        lines,
        ["usage 1 2", r#"{"id":9}"#, r#"{"customers":[["a\n",[[1,2],[3,4],[5,6],[7,8]]]]}"#]
    );
    assert_eq!(dir.read_usage().unwrap().usage.of("a\n").up.passed.bytes, 6);
}
