//! The bans that the program imposes by itself.

use std::{ops::ControlFlow, path::Path};

use anyhow::Result;
use bytemuck::Zeroable;
use limiter_common::layout::{
    bans::{AutomaticBan, Offender},
    key::Shape,
};

use super::{ActiveBan, BanOwner, BanReason};
use crate::{
    kernel::bpf::{batch::BatchMap, manifest::Manifest, object::AUTOMATIC_BANS},
    policy::Prefix,
};

pub struct AutomaticBans {
    /// Absent until a policy has had a rule that bans.
    map: Option<BatchMap<Offender, AutomaticBan>>,
    /// The name of each row's rule.
    rules: Vec<(u32, BanReason)>,
    /// Generations, or zero: that of the policy in force, and of a trial that was not confirmed.
    generation: u32,
    failed_trial: u32,
}

impl AutomaticBans {
    pub fn open(dir: &Path, manifest: &Manifest) -> Result<Self> {
        let rules = manifest.registry.rules.iter();
        Ok(Self {
            map: BatchMap::open(&dir.join(AUTOMATIC_BANS.1))?,
            rules: rules
                .filter_map(|rule| Some((rule.row.into(), rule.id.name()?.parse().ok()?)))
                .collect(),
            generation: manifest.generation,
            failed_trial: manifest.failed_trial.unwrap_or(0),
        })
    }

    /// Those that have ended or been lifted too.
    pub fn all(&self) -> Result<Vec<ActiveBan>> {
        let mut bans = Vec::new();
        self.for_each(|offender, ban| {
            let (family, length) = offender.shape().split();
            let prefix = Prefix::from_key(family, offender.address, length);
            let rule = self.rules.iter().find(|(row, _)| *row == ban.row);
            bans.extend(prefix.filter(|_| !ban.is_from(self.failed_trial)).map(|prefix| {
                ActiveBan {
                    reason: rule.map(|(_, name)| name.clone()),
                    is_evictable: true,
                    is_on_trial: ban.is_from(self.generation),
                    ..ActiveBan::new(prefix, BanOwner::Automatic, ban.until)
                }
            }));
        })?;
        Ok(bans)
    }

    /// Leaves an entry that has ended, so that a cluster can tell this from an eviction.
    pub fn lift(&self, prefix: Prefix) -> Result<()> {
        let shape = Shape::new(prefix.family(), prefix.length());
        let offender = Offender::new(prefix.first().into(), shape);
        let Some(map) = &self.map else { return Ok(()) };
        // An update makes room first, and would evict another ban even for a key that is absent.
        if map.get(&offender)?.is_some() {
            map.replace(&offender, AutomaticBan::zeroed())?;
        }
        Ok(())
    }

    /// Removes the bans of a trial that was not confirmed, before a policy that knows nothing of it.
    pub fn forget_failed_trial(&self) -> Result<()> {
        let mut failed = Vec::new();
        self.for_each(|its, ban| failed.extend(ban.is_from(self.failed_trial).then_some(its)))?;
        Ok(self.map.iter().try_for_each(|map| map.remove(&failed))?)
    }

    fn for_each(&self, mut visit: impl FnMut(Offender, AutomaticBan)) -> Result<()> {
        let Some(map) = &self.map else { return Ok(()) };
        Ok(map.walk(|offender, ban| {
            visit(offender, ban);
            ControlFlow::Continue(())
        })?)
    }
}
