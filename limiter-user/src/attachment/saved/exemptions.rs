//! The allow entries that were only `set`. They are in no policy file, and without one a restored
//! ban could cut off the host.

use std::io;

use super::{StateDir, records::RecordFile};
use crate::{
    policy::{Policy, Prefix, PrefixSet, Side, some_of},
    problem::Problem,
};

impl StateDir {
    /// Puts back those that a saved ban covers, and gives a warning if it does or cannot.
    pub fn restore_exemptions(&self, policy: &mut Policy) -> Vec<Problem> {
        let file = self.exemptions();
        let (contents, mut warnings) = (file.read::<Prefix>(usize::MAX), Vec::new());
        warnings.extend(contents.flaw.map(|flaw| {
            Problem::new(
                format!("some or all of the allow entries in {:?} are lost: {flaw}", file.path),
                "`limiter set --allow` again any address that a ban covers, and that must get through",
            )
        }));
        let mut lost = contents.records;
        let allowed = policy.listings_of(Side::Allow, &lost);
        lost.retain(|prefix| !allowed.contains_key(prefix));
        if !lost.is_empty() {
            let banned: PrefixSet = self.banned().collect();
            lost.retain(|prefix| banned.holding(*prefix).is_some());
        }
        if !lost.is_empty() {
            policy.allow.extend(&lost);
            warnings.push(Problem::new(
                format!("{} stays allowed, or a restored ban would cover it", some_of(&lost, ", ")),
                "add it to the policy's allow list, or end that with `limiter set --disallow`",
            ));
        }
        warnings
    }

    /// Adds `newly_set`, and forgets those that `policy` no longer has.
    pub(super) fn save_exemptions(&self, policy: &Policy, newly_set: &[Prefix]) -> io::Result<()> {
        let saved = self.exemptions().read::<Prefix>(usize::MAX);
        let mut entries = [&saved.records, newly_set].concat();
        entries.retain(|prefix| policy.allow.contains(prefix));
        entries.sort_unstable();
        entries.dedup();
        if entries == saved.records && saved.flaw.is_none() {
            return Ok(());
        }
        self.create()?;
        self.exemptions().replace(&entries)
    }

    fn exemptions(&self) -> RecordFile {
        RecordFile::new(&self.path, "allowed", "allowed")
    }
}
