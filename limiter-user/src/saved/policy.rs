//! The last policy that was in force for good, to stand in for a file that cannot be used.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{StateDir, records::RecordFile};
use crate::{
    lists::MAX_ENTRIES,
    policy::{Policy, Provenance, Stale, stored},
};

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(with = "stored")]
    policy: Policy,
    provenance: Provenance,
    /// For each of its lists.
    stale: Vec<Option<Stale>>,
}

impl StateDir {
    /// Its lists are as they were last in force, or else as their files are. One that is to be had
    /// from neither has no entries.
    pub fn last_good_policy(&self) -> Option<(Policy, Provenance)> {
        let Record { mut policy, provenance, stale } = self.policy().first().ok()??;
        let mut room = MAX_ENTRIES;
        for ((.., list), stale) in policy.lists_mut().zip(stale) {
            match self.last_good(list).filter(|copy| copy.entries().len() <= room) {
                Some(copy) => {
                    room -= copy.entries().len();
                    *list = copy;
                    list.stale = stale;
                }
                None => _ = list.read(&mut room, false),
            }
        }
        Some((policy, provenance))
    }

    /// Whether or not it can be read.
    pub fn has_policy(&self) -> bool {
        self.policy().path.exists()
    }

    /// The lists come first, so that the saved policy names none that has no copy.
    pub fn write_policy(&self, policy: &Policy, provenance: &Provenance) -> Result<()> {
        self.write_exemptions(policy, &provenance.set_allows)?;
        policy.lists().try_for_each(|list| self.write_list(list))?;
        if provenance.is_whole() {
            let stale = policy.lists().map(|list| list.stale.clone()).collect();
            let provenance = Provenance { stand_in: None, ..provenance.clone() };
            let record = Record { policy: policy.clone(), provenance, stale };
            self.policy().replace(&[record])?;
        }
        Ok(())
    }

    fn policy(&self) -> RecordFile {
        self.file("policy", "policy")
    }
}
