//! The last good copy of each list, for a boot at which its file cannot be used.

use std::fs;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::{StateDir, records::RecordFile};
use crate::{
    kernel::attachment::{Editor, pins::if_present},
    policy::{Entry, List, Policy, Prefix, Stale},
    problem::Problem,
};

const NAME_PREFIX: &str = "list-";

const ENTRIES_IN_A_RECORD: usize = 1000;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    /// Comes first, so that one line tells whether the copy is up to date.
    Of { list: String, digest: u64, held_back: Option<Stale> },
    /// Prefixes, each with its line in the list's own file.
    Entries(Vec<(Prefix, u32)>),
}

impl Editor {
    /// Copies the lists in force, if there is a state directory and they are not on trial.
    pub fn save_lists(&self) -> Result<(), Problem> {
        let state = &self.attachment.state;
        let (Ok(Some(dir)), None) = (state.state_dir(), state.trial_left()) else { return Ok(()) };
        let saved = state.policy().lists().try_for_each(|list| dir.save_list(list));
        let saved = saved.and(dir.save_exemptions(state.policy()));
        saved.map_err(|error| dir.not_saved("lists", &error))
    }
}

impl StateDir {
    /// `list` with the entries that it last had in force, if its copy is whole.
    pub fn last_good(&self, list: &List) -> Option<List> {
        let (contents, mut entries) = (self.copy_of(list).read(usize::MAX), Vec::new());
        for record in contents.records {
            if let Record::Entries(more) = record {
                entries.extend(more.into_iter().map(|(prefix, line)| Entry::new(prefix, line)));
            }
        }
        (contents.flaw.is_none() && !entries.is_empty()).then(|| {
            let mut copy = list.clone();
            copy.set_entries(entries);
            copy
        })
    }

    /// Goes on holding back the lists that would have cut off the host. At boot there is often no
    /// route and no SSH client yet, so the guard could not tell.
    pub fn hold_back_lists(&self, policy: &mut Policy) {
        for (.., list) in policy.lists_mut() {
            if let Some(Record::Of { held_back: Some(stale), .. }) =
                self.copy_of(list).read(1).records.pop()
                && let Some(copy) = self.last_good(list)
                && (copy != *list || list.stale.is_some())
            {
                *list = copy;
                list.stale = Some(stale);
            }
        }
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
        let digest = SipHasher13::new().hash(bytemuck::cast_slice(list.entries()));
        let held_back = list.stale.clone().filter(|stale| stale.is_held_back);
        let mut records = vec![Record::Of { list: list.in_words(), digest, held_back }];
        let file = self.copy_of(list);
        if file.read::<Record>(1).records == records {
            return Ok(());
        }
        records.extend(list.entries().chunks(ENTRIES_IN_A_RECORD).map(|entries| {
            let with_line = |entry: &Entry| Some((entry.prefix()?, entry.line));
            Record::Entries(entries.iter().filter_map(with_line).collect())
        }));
        self.create()?;
        Ok(file.replace(&records)?)
    }

    /// One file with another `where` is another list.
    fn copy_of(&self, list: &List) -> RecordFile {
        let identity = serde_json::json!([list.path.to_string_lossy(), list.filter]).to_string();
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
                    9354f2fb {\"of\":{\"list\":\"/all.csv\",\"digest\":7}}\n\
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
