//! The last good copy of each list, for a boot at which its file cannot be used.

use std::{fs, sync::Arc};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::{StateDir, records::RecordFile};
use crate::{
    attachment::{Editor, pins::if_present},
    policy::{Customers, Entry, Guarded, List, Policy, Prefix},
    problem::Problem,
};

const NAME_PREFIX: &str = "list-";

const ENTRIES_IN_A_RECORD: usize = 1000;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// Comes first, so that one line tells whether the copy is up to date.
    Of { list: String, digest: u64, guarded: Vec<Guarded> },
    /// Prefixes, each with its line in the list's own file.
    Entries(Vec<(Prefix, u32)>),
    /// The rest of a customers file.
    Customers(Arc<Customers>),
}

impl Editor {
    /// Copies the lists in force, if there is a state directory and they are not on trial.
    pub fn save_lists(&self) -> Result<(), Problem> {
        let state = &self.attachment.state;
        let (Ok(Some(dir)), None) = (state.state_dir(), state.trial_left()) else { return Ok(()) };
        let saved = state.policy().lists().try_for_each(|list| dir.save_list(list));
        saved.map_err(|error| dir.not_saved("lists", &error)).and(self.save_exemptions(&[]))
    }
}

impl StateDir {
    /// `list` with the entries that it last had in force, if its copy is whole.
    pub fn last_good(&self, list: &List) -> Option<List> {
        let (contents, mut entries) = (self.copy_of(list).read(usize::MAX), Vec::new());
        let mut rows = None;
        for record in contents.records {
            match record {
                Record::Entries(more) => {
                    entries.extend(more.into_iter().map(|(prefix, line)| Entry::new(prefix, line)))
                }
                Record::Customers(saved) => rows = Some(saved),
                Record::Of { .. } => {}
            }
        }
        let is_whole = contents.flaw.is_none() && rows.is_some() == list.rows.is_some();
        (is_whole && !entries.is_empty()).then(|| {
            let mut copy = list.clone();
            copy.rows = rows;
            copy.set_entries(entries);
            copy
        })
    }

    /// Those whom its lists would have cut off when they were last read.
    pub fn guarded(&self, policy: &Policy) -> Vec<Guarded> {
        let firsts = policy.lists().flat_map(|list| self.copy_of(list).read(1).records);
        let each = firsts.map(|record| match record {
            Record::Of { guarded, .. } => guarded,
            Record::Entries(_) | Record::Customers(_) => Vec::new(),
        });
        each.flatten().collect()
    }

    /// Removes the copies that are damaged, or of lists that `policy` does not name. Only an attach
    /// may: a policy that is applied later need not be the one that the next boot reads.
    pub fn prune_lists(&self, policy: &Policy) -> Result<()> {
        let whole = policy.lists().filter(|list| self.last_good(list).is_some());
        let wanted: Vec<_> = whole.map(|list| self.copy_of(list).path).collect();
        for file in if_present(fs::read_dir(&self.path))?.into_iter().flatten() {
            let file = file?;
            let is_a_copy = file.file_name().to_string_lossy().starts_with(NAME_PREFIX);
            if is_a_copy && !wanted.contains(&file.path()) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    fn save_list(&self, list: &List) -> Result<()> {
        let mut digest = SipHasher13::new().hash(bytemuck::cast_slice(list.entries()));
        if let Some(rows) = &list.rows {
            digest ^= SipHasher13::new().hash(&postcard::to_stdvec(rows)?);
        }
        let file = self.copy_of(list);
        let saved = file.read::<Record>(1).records;
        let guarded = match (&list.stale, &saved[..]) {
            // A file that was bad at boot may come back as the one that was held back.
            (Some(stale), [Record::Of { guarded, .. }]) if stale.guarded.is_empty() => {
                guarded.clone()
            }
            (stale, _) => stale.iter().flat_map(|stale| stale.guarded.clone()).collect(),
        };
        let mut records = vec![Record::Of { list: list.in_words(), digest, guarded }];
        if saved == records {
            return Ok(());
        }
        records.extend(list.entries().chunks(ENTRIES_IN_A_RECORD).map(|entries| {
            let with_line = |entry: &Entry| Some((entry.prefix()?, entry.line));
            Record::Entries(entries.iter().filter_map(with_line).collect())
        }));
        records.extend(list.rows.clone().map(Record::Customers));
        self.create()?;
        Ok(file.replace(&records)?)
    }

    /// One file with another `where` is another list.
    fn copy_of(&self, list: &List) -> RecordFile {
        let mut identity =
            serde_json::json!([list.path.to_string_lossy(), list.filter]).to_string();
        identity.extend(list.rows.as_ref().map(|_| "customers"));
        let name = format!("{NAME_PREFIX}{:016x}", SipHasher13::new().hash(identity.as_bytes()));
        RecordFile::new(&self.path, &name, "list")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_version_1_is_found_and_read() {
        let parent = tempfile::tempdir().unwrap();
        let dir = StateDir { path: parent.path().into() };
        let copy = "limiter list 1 2\n\
                    d9d9169a {\"of\":{\"list\":\"/all.csv\",\"digest\":7,\"guarded\":[]}}\n\
                    0b620a56 {\"entries\":[[\"192.0.2.0/24\",3]]}\n";
        fs::write(dir.path.join("list-815ac47bf27c1d1f"), copy).unwrap();
        let list = |country: &str| {
            let named = serde_json::json!({ "file": "/all.csv", "where": { "country": country } });
            serde_json::from_value::<List>(named).unwrap()
        };
        let found = dir.last_good(&list("ZZ")).unwrap();
        assert!(found.entries() == [Entry::new("192.0.2.0/24".parse().unwrap(), 3)]);
        assert!(dir.last_good(&list("YY")).is_none());
    }
}
