//! The allow entries that were only `set`. They are in no policy file, and without one a restored
//! ban could cut off the host.

use std::io;

use super::{StateDir, records::RecordFile};
use crate::{
    bans::Moment,
    policy::{Policy, Prefix, PrefixSet, Side},
    problem::Problem,
    quote::some_of,
};

impl StateDir {
    /// Puts back those that spare an address from a saved ban, and gives its warnings.
    pub fn restore_exemptions(&self, policy: &mut Policy) -> Vec<Problem> {
        const REMEDY: &str =
            "`limiter set --allow` again any address that a ban covers, and that must get through";
        let file = self.exemptions();
        let (mut entries, mut warnings) = match file.read::<Prefix>() {
            Ok(contents) => {
                let warning = contents.damage.map(|damage| damage.warning("allow entries", REMEDY));
                (contents.records, Vec::from_iter(warning))
            }
            Err(error) => {
                return vec![Problem::new(format!("cannot read {:?}: {error}", file.path), REMEDY)];
            }
        };
        let allowed = policy.listings_of(Side::Allow, &entries);
        entries.retain(|prefix| !allowed.contains_key(prefix));
        // Bans that cannot be read now may be restored later.
        if !entries.is_empty()
            && let Ok((bans, _)) = self.read_bans(Moment::now())
        {
            let banned: PrefixSet = bans.bans().map(|ban| ban.prefix).collect();
            entries.retain(|prefix| banned.overlaps(*prefix));
        }
        if !entries.is_empty() {
            policy.allow.extend(&entries);
            warnings.push(Problem::new(
                format!(
                    "{} stays allowed, or a restored ban would apply to it",
                    some_of(&entries, ", ")
                ),
                "add it to the policy's allow list, or end that with `limiter set --disallow`",
            ));
        }
        warnings
    }

    /// Adds `newly_set`, and forgets those that `policy` no longer has.
    pub(super) fn write_exemptions(&self, policy: &Policy, newly_set: &[Prefix]) -> io::Result<()> {
        let saved = self.exemptions().read::<Prefix>()?;
        let mut entries = [&saved.records, newly_set].concat();
        entries.retain(|prefix| policy.allow.contains(prefix));
        entries.sort_unstable();
        entries.dedup();
        self.exemptions().replace(&entries).map(drop)
    }

    fn exemptions(&self) -> RecordFile {
        self.file("allowed", "allowed")
    }
}
