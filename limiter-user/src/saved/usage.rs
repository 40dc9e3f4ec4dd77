//! What each customer has used, since the file was begun.

use std::{fs::File, io};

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

/// Names, each with its [`Usage::figures`].
type Record<Name> = Vec<(Name, [[u64; 2]; 4])>;

impl StateDir {
    /// Also gives a warning if the file is not whole.
    pub fn read_usage(&self) -> io::Result<(UsageByName, Option<Problem>)> {
        let contents = self.usage().read::<Record<String>>()?;
        let rows = contents.records.into_iter().flatten();
        let usage = rows.map(|(name, figures)| (name, Usage::from_figures(figures))).collect();
        let warning = contents.damage.map(|damage| {
            damage.warning("figures of usage", "bill those customers from your last reading")
        });
        Ok((UsageByName(usage), warning))
    }

    /// Raises the saved figures to `usage`, and `usage` to them. Any number of commands may at once.
    pub fn write_usage(&self, usage: &mut UsageByName) -> io::Result<()> {
        create_dir(&self.path)?;
        let lock = File::open(&self.path)?;
        lock.lock()?;
        usage.raise_to(self.read_usage()?.0);
        let rows: Record<_> = usage.0.iter().map(|(name, usage)| (name, usage.figures())).collect();
        let records: Vec<_> = rows.chunks(CUSTOMERS_IN_A_RECORD).collect();
        self.usage().replace(&records).map(drop)
    }

    fn usage(&self) -> RecordFile {
        self.file("usage", "usage")
    }
}

#[test]
fn version_1_never_changes_and_no_figure_falls() {
    let parent = tempfile::tempdir().unwrap();
    let dir = StateDir { path: parent.path().join("eth0") };
    for figures in [[[1, 2], [3, 4], [0, 0], [0, 0]], [[0, 0], [0, 9], [5, 6], [7, 8]]] {
        dir.write_usage(&mut UsageByName([("a\n".into(), Usage::from_figures(figures))].into()))
            .unwrap();
    }
    let text = std::fs::read_to_string(dir.usage().path).unwrap();
    assert!(text.starts_with("limiter usage 1 1\n"), "{text}");
    assert!(text.ends_with(" [[\"a\\n\",[[1,2],[3,9],[5,6],[7,8]]]]\n"), "{text}");
}
