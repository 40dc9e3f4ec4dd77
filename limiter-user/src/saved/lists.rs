//! The last good copy of each list, for a boot at which its file cannot be used.

use std::{fs, io, sync::Arc};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::{StateDir, records::RecordFile};
use crate::{
    lists::Entry,
    policy::{Customers, Guarded, List, Network, Policy, Prefix},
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
    /// The nodes that they are under.
    Network(Arc<Network>),
}

impl StateDir {
    /// `list` with the entries that it last had in force, if its copy is whole.
    pub fn last_good(&self, list: &List) -> Option<List> {
        let contents = self.copy_of(list).read().ok()?;
        let mut entries = Vec::new();
        let mut rows = None;
        let mut network = Arc::default();
        let is_there = !contents.records.is_empty();
        for record in contents.records {
            match record {
                Record::Entries(more) => {
                    entries.extend(more.into_iter().map(|(prefix, line)| Entry::new(prefix, line)))
                }
                Record::Customers(saved) => rows = Some(saved),
                Record::Network(saved) => network = saved,
                Record::Of { .. } => {}
            }
        }
        let is_whole = contents.damage.is_none() && rows.is_some() == list.rows.is_some();
        (is_there && is_whole).then(|| {
            let mut copy = list.clone();
            copy.rows = rows;
            copy.network = network;
            copy.set_entries(entries);
            copy
        })
    }

    /// Those whom its lists would have cut off when they were last read.
    pub fn guarded(&self, policy: &Policy) -> Vec<Guarded> {
        let each = policy.lists().map(|list| match self.copy_of(list).first() {
            Ok(Some(Record::Of { guarded, .. })) => guarded,
            _ => Vec::new(),
        });
        each.flatten().collect()
    }

    /// Removes the copies of lists that `policy` does not name. Only an attach may: a policy that is
    /// applied later need not be the one that the next boot reads.
    pub fn prune_lists(&self, policy: &Policy) -> io::Result<()> {
        let wanted: Vec<_> = policy.lists().map(|list| self.copy_of(list).path).collect();
        for file in fs::read_dir(&self.path)? {
            let file = file?;
            let is_a_copy = file.file_name().to_string_lossy().starts_with(NAME_PREFIX);
            if is_a_copy && !wanted.contains(&file.path().with_extension("")) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    pub(super) fn write_list(&self, list: &List) -> Result<()> {
        let mut digest = SipHasher13::new().hash(bytemuck::cast_slice(list.entries()));
        if let Some(rows) = &list.rows {
            digest ^= SipHasher13::new().hash(&postcard::to_stdvec(rows)?);
        }
        let network = list.network_path.as_ref().map(|_| list.network.clone());
        if let Some(network) = &network {
            digest ^= SipHasher13::new().hash(&postcard::to_stdvec(network)?);
        }
        let file = self.copy_of(list);
        let saved = file.first::<Record>()?;
        let guarded = match (&list.stale, &saved) {
            // A file that was bad at boot may come back as the one that was held back.
            (Some(stale), Some(Record::Of { guarded, .. })) if stale.guarded.is_empty() => {
                guarded.clone()
            }
            (stale, _) => stale.iter().flat_map(|stale| stale.guarded.clone()).collect(),
        };
        let mut records = vec![Record::Of { list: list.in_words(), digest, guarded }];
        if saved.as_ref() == records.first() {
            return Ok(());
        }
        records.extend(list.entries().chunks(ENTRIES_IN_A_RECORD).map(|entries| {
            let with_line = |entry: &Entry| Some((entry.prefix()?, entry.line));
            Record::Entries(entries.iter().filter_map(with_line).collect())
        }));
        records.extend(list.rows.clone().map(Record::Customers));
        records.extend(network.map(Record::Network));
        file.replace(&records)?;
        Ok(())
    }

    /// One file with another `where` is another list.
    fn copy_of(&self, list: &List) -> RecordFile {
        let mut identity =
            serde_json::json!([list.path.to_string_lossy(), list.filter]).to_string();
        identity.extend(list.rows.as_ref().map(|_| "customers"));
        identity.extend(list.network_path.as_ref().map(|path| path.to_string_lossy()));
        let name = format!("{NAME_PREFIX}{:016x}", SipHasher13::new().hash(identity.as_bytes()));
        self.file(&name, "list")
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
