//! The allow entries that bans are held back by. One that was only `set` is in no policy file, and
//! without it a restored ban could cut off the host.

use anyhow::Result;

use super::{StateDir, records::RecordFile};
use crate::{
    kernel::{attachment::Editor, bpf::bans::ActiveBan},
    policy::{Policy, Prefix, PrefixSet, Side, some_of},
    problem::Problem,
};

impl Editor {
    /// Puts back the allow entries that the policy has lost and that `bans` would reach, and says so.
    pub(super) fn restore_exemptions(
        &mut self,
        dir: &StateDir,
        bans: &[ActiveBan],
    ) -> Result<Option<Problem>> {
        let mut policy = self.attachment.state.policy().clone();
        let mut lost = dir.exemptions().read::<Prefix>(usize::MAX).records;
        let allowed = policy.listings_of(Side::Allow, &lost);
        let banned: PrefixSet = bans.iter().map(|ban| ban.prefix).collect();
        lost.retain(|prefix| !allowed.contains_key(prefix) && banned.overlaps(*prefix));
        // An attach on trial cannot be changed, and comes undone if it locks anybody out.
        if lost.is_empty() || self.attachment.is_on_trial() {
            return Ok(None);
        }
        policy.allow.extend(&lost);
        self.apply(policy.into())?;
        Ok(Some(Problem::new(
            format!("{} stays allowed, or a restored ban would cover it", some_of(&lost, ", ")),
            "add it to the policy's allow list, or end that with `limiter set --disallow`",
        )))
    }
}

impl StateDir {
    pub(super) fn save_exemptions(&self, policy: &Policy) -> Result<()> {
        if self.exemptions().read::<Prefix>(usize::MAX).records != policy.allow {
            self.create()?;
            self.exemptions().replace(&policy.allow)?;
        }
        Ok(())
    }

    fn exemptions(&self) -> RecordFile {
        RecordFile::new(&self.path, "allowed", "allowed")
    }
}
