//! The bans in force on one interface.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};
use aya::maps::{HashMap, LpmTrie, Map, MapData, MapError, lpm_trie::Key};
use bytemuck::cast;
use limiter_common::layout::{
    bans::{AutomaticBan, BanPath, FAMILY_BITS, FOREVER, MAX_BANS, ManualBan, Offender, ban_path},
    key::{Family, Shape},
};

use super::{
    manifest::Manifest,
    object::{AUTOMATIC_BANS, MANUAL_BANS},
};
use crate::{plan::BanTerms, policy::Prefix, problem::Problem};

// aya's `Pod` cannot be implemented here for types of another crate.
type RawOffender = [u64; 3];
type RawBan = [u64; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveBan {
    pub prefix: Prefix,
    pub until: u64,
    pub is_from_cluster: bool,
    /// The row of the rule that imposed it, unless an operator did.
    pub row: Option<u8>,
    /// A policy on trial imposed it, so it ends with that policy unless that is confirmed.
    pub is_on_trial: bool,
}

impl ActiveBan {
    pub fn by_hand(prefix: Prefix, duration: Option<Duration>, now: u64) -> Self {
        let until = duration.map_or(FOREVER, |duration| now + duration.as_nanos() as u64);
        Self { prefix, until, is_from_cluster: false, row: None, is_on_trial: false }
    }

    /// `None` for a ban with no end.
    pub fn time_left(&self, now: u64) -> Option<Duration> {
        (self.until != FOREVER).then(|| Duration::from_nanos(self.until.saturating_sub(now)))
    }
}

/// Either map is absent until a program has needed it.
pub struct Bans {
    manual: Option<LpmTrie<MapData, BanPath, RawBan>>,
    automatic: Option<HashMap<MapData, RawOffender, RawBan>>,
    /// Generations, or zero: that of the policy in force, and of a trial that was not confirmed.
    generation: u32,
    failed_trial: u32,
}

impl Bans {
    pub(in crate::kernel) fn open(dir: &Path, manifest: &Manifest) -> Result<Self> {
        let open = |pin: &str| {
            dir.join(pin)
                .exists()
                .then(|| Map::from_map_data(MapData::from_pin(dir.join(pin))?))
                .transpose()
        };
        Ok(Self {
            manual: open(MANUAL_BANS.1)?.map(LpmTrie::try_from).transpose()?,
            automatic: open(AUTOMATIC_BANS.1)?.map(HashMap::try_from).transpose()?,
            generation: manifest.generation,
            failed_trial: manifest.failed_trial.unwrap_or(0),
        })
    }

    /// Those that have not ended, each once: a manual ban hides an automatic one that it outlasts.
    pub fn active(&self, now: u64) -> Result<Vec<ActiveBan>> {
        Ok(longest_of_each(self.all()?, now))
    }

    /// The same without those of a trial, which other nodes could not end with it.
    pub fn shareable(&self, now: u64) -> Result<Vec<ActiveBan>> {
        let mut bans = self.all()?;
        bans.retain(|ban| !ban.is_on_trial);
        Ok(longest_of_each(bans, now))
    }

    /// What a program has to look for, for the bans that have not ended.
    pub(in crate::kernel) fn terms(&self, now: u64) -> Result<BanTerms> {
        let mut terms = BanTerms::default();
        for ActiveBan { prefix, row, .. } in self.all()?.into_iter().filter(|ban| ban.until > now) {
            terms.manual |= row.is_none();
            terms.shapes.extend(row.map(|_| Shape::new(prefix.family(), prefix.length())));
        }
        Ok(terms)
    }

    /// Removes the bans of a trial that was not confirmed, before a policy that knows nothing of it.
    pub(in crate::kernel) fn forget_failed_trial(&mut self) -> Result<()> {
        for (offender, ban) in self.stored_automatic_bans()? {
            if ban.is_from(self.failed_trial) {
                self.automatic.iter_mut().for_each(|map| drop(map.remove(&offender)));
            }
        }
        Ok(())
    }

    /// Replaces any ban of the same prefix.
    pub fn impose(&mut self, ban: ActiveBan, now: u64) -> Result<()> {
        let key = key(ban.prefix);
        let ban: RawBan = cast(ManualBan {
            until: ban.until,
            bits: key.prefix_len(),
            is_from_cluster: ban.is_from_cluster.into(),
        });
        let insert = |bans: &mut Self| bans.manual.as_mut().map(|trie| trie.insert(&key, ban, 0));
        if let Some(Ok(())) = insert(self) {
            return Ok(());
        }
        self.lift(|ban| ban.until <= now)?;
        match insert(self) {
            Some(Err(MapError::SyscallError(error)))
                if error.io_error.raw_os_error() == Some(libc::ENOSPC) =>
            {
                bail!(Problem::new(
                    format!("there are already {MAX_BANS} bans"),
                    "lift some, or move them to a list in the policy's deny_files",
                ))
            }
            Some(result) => Ok(result?),
            None => bail!("the running program has no map of bans"),
        }
    }

    /// Removes every ban that `is_chosen`, and gives those.
    pub fn lift(&mut self, is_chosen: impl Fn(&ActiveBan) -> bool) -> Result<Vec<ActiveBan>> {
        let (manual, automatic) = (self.manual_bans()?, self.automatic_bans()?);
        let mut lifted = Vec::new();
        for ban in manual.into_iter().filter(&is_chosen) {
            self.manual.iter_mut().try_for_each(|trie| trie.remove(&key(ban.prefix)))?;
            lifted.push(ban);
        }
        for (offender, ban) in automatic.into_iter().filter(|(_, ban)| is_chosen(ban)) {
            // The kernel may have evicted it meanwhile, which is as good.
            self.automatic.iter_mut().for_each(|map| drop(map.remove(&offender)));
            lifted.push(ban);
        }
        Ok(lifted)
    }

    fn all(&self) -> Result<Vec<ActiveBan>> {
        let mut bans = self.manual_bans()?;
        bans.extend(self.automatic_bans()?.into_iter().map(|(_, ban)| ban));
        Ok(bans)
    }

    fn manual_bans(&self) -> Result<Vec<ActiveBan>> {
        let mut bans = Vec::new();
        for entry in self.manual.iter().flat_map(LpmTrie::iter) {
            let (key, ban) = entry?;
            let [family, address @ ..] = key.data();
            let family = if family == Family::Ipv4 as u32 { Family::Ipv4 } else { Family::Ipv6 };
            let address = u128::from_be_bytes(cast(address)).into();
            let prefix = Prefix::from_key(family, address, (key.prefix_len() - FAMILY_BITS) as u8);
            let ManualBan { until, is_from_cluster, .. } = cast(ban);
            bans.extend(prefix.map(|prefix| ActiveBan {
                prefix,
                until,
                is_from_cluster: is_from_cluster != 0,
                row: None,
                is_on_trial: false,
            }));
        }
        Ok(bans)
    }

    fn automatic_bans(&self) -> Result<Vec<(RawOffender, ActiveBan)>> {
        let in_force = |(key, ban): (RawOffender, AutomaticBan)| {
            let offender: Offender = cast(key);
            let (family, length) = offender.shape().split();
            let active = ActiveBan {
                prefix: Prefix::from_key(family, offender.address, length)?,
                until: ban.until,
                is_from_cluster: false,
                row: Some(ban.row as u8),
                is_on_trial: ban.is_from(self.generation),
            };
            (!ban.is_from(self.failed_trial)).then_some((key, active))
        };
        Ok(self.stored_automatic_bans()?.into_iter().filter_map(in_force).collect())
    }

    fn stored_automatic_bans(&self) -> Result<Vec<(RawOffender, AutomaticBan)>> {
        // A walk starts over when its place is evicted, so in a storm of bans it has to be bounded.
        let entries = self.automatic.iter().flat_map(HashMap::iter).take(2 * MAX_BANS as usize);
        entries.map(|entry| Ok(entry.map(|(key, ban)| (key, cast(ban)))?)).collect()
    }
}

fn longest_of_each(mut bans: Vec<ActiveBan>, now: u64) -> Vec<ActiveBan> {
    bans.retain(|ban| ban.until > now);
    bans.sort_by_key(|ban| (ban.prefix, std::cmp::Reverse(ban.until)));
    bans.dedup_by_key(|ban| ban.prefix);
    bans
}

fn key(prefix: Prefix) -> Key<BanPath> {
    Key::new(
        FAMILY_BITS + u32::from(prefix.length()),
        ban_path(prefix.family(), prefix.first().into()),
    )
}
