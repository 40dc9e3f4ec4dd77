//! Changes many bans at once, or none. Whatever can be refused is refused before any is written.

use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use bytemuck::Zeroable;
use foldhash::HashSet;
use limiter_common::layout::{
    bans::{BanEntry, FOREVER, MAX_OWNERS},
    control::BanCounts,
};

use super::{ActiveBan, Bans, filter::Draft, trie::Key};
use crate::{kernel::bpf::batch::BatchMap, policy::Prefix, problem::Problem};

/// Bans by hand, on this node or another.
pub const MAX_BANS: usize = 1 << 20;

/// Automatic bans from other nodes or from before a restart. They have a room of their own.
pub const MAX_COPIED_BANS: usize = 1 << 18;

/// Ended bans are cleared out after as many writes as there were bans, and no sooner than this.
const FEWEST_WRITES: u64 = 4096;

/// Holds only while no other command can change the bans.
#[derive(Default)]
pub struct BanChange {
    /// What it imposes and lifts, in the order of the prefixes.
    pub bans: Vec<ActiveBan>,
    /// The same owners' earlier bans that would have lasted longer.
    pub shortened: Vec<ActiveBan>,
    /// Other owners' bans of the same prefixes that do last longer.
    pub outlasting: Vec<ActiveBan>,
    /// The shortest ban of each prefix that had an owner too many.
    pub crowded_out: Vec<ActiveBan>,
    /// Automatic ones past their room.
    pub left_out: Vec<ActiveBan>,
    keys: Vec<Key>,
    entries: Vec<BanEntry>,
    /// What each of those keys held, if it held anything.
    earlier: Vec<(Key, BanEntry)>,
    emptied: Vec<Key>,
    counts: [u64; 2],
}

impl Bans {
    /// Each of `bans` replaces its owner's ban of its prefix, and one that has ended lifts it.
    pub fn prepare(&mut self, mut bans: Vec<ActiveBan>, now: u64) -> Result<BanChange> {
        // Unbans first, as they make room.
        bans.sort_by_key(|ban| (ban.prefix, ban.until));
        let needs_filter = self.filter.is_some() && !self.control[0].has_whole_ban_filter();
        if self.counts().writes_left.get() <= 1 || needs_filter {
            self.clear_out(now)?;
        }
        let mut change = self.plan(&bans, now)?;
        let is_short = change.counts[0] > MAX_BANS as u64 || !change.left_out.is_empty();
        if is_short && now >= self.counts().first_end.get() {
            self.clear_out(now)?;
            change = self.plan(&bans, now)?;
        }
        if change.counts[0] > MAX_BANS as u64 {
            bail!(Problem::new(
                format!(
                    "that would make {} bans, and there is room for {MAX_BANS}",
                    change.counts[0]
                ),
                "lift some, or move them to a list in the policy's deny_files",
            ));
        }
        Ok(change)
    }

    pub fn commit(&self, change: &BanChange) -> Result<()> {
        let (map, counts) = (self.writable()?, self.counts());
        // If this is killed, the next command counts afresh.
        let (first_end, writes_left) = (counts.first_end.get(), counts.writes_left.get());
        counts.writes_left.set(0);
        change.bans.iter().filter(|ban| ban.until != 0).for_each(|ban| self.mark(ban.prefix));
        let result = self.write(map, change);
        self.count_commit();
        self.control[0].ban_changes.add(1);
        result?;
        counts.stored.iter().zip(change.counts).for_each(|(word, count)| word.set(count));
        self.fill_coarse_bits_if_crowded();
        let ends = change.bans.iter().map(|ban| ban.until).filter(|until| *until != 0);
        counts.first_end.set(ends.fold(first_end, u64::min));
        counts.writes_left.set(writes_left.saturating_sub(change.bans.len() as u64).max(1));
        Ok(())
    }

    fn write(&self, map: &BatchMap<Key, BanEntry>, change: &BanChange) -> Result<()> {
        if let Err((written, error)) = map.write(&change.keys, &change.entries) {
            let (keys, entries): (Vec<_>, Vec<_>) = change.earlier.iter().copied().unzip();
            let held: HashSet<_> = keys.iter().collect();
            let new = change.keys[..written].iter().filter(|key| !held.contains(key));
            map.remove(&new.copied().collect::<Vec<_>>())?;
            map.write(&keys, &entries).map_err(|(_, error)| error)?;
            return Err(error).context("the kernel has no memory for the bans, so none was made");
        }
        map.remove(&change.emptied)?;
        let mut lifted = change.bans.iter().filter(|ban| ban.is_automatic() && ban.until == 0);
        lifted.try_for_each(|ban| self.automatic.lift(ban.prefix))
    }

    fn plan(&mut self, bans: &[ActiveBan], now: u64) -> Result<BanChange> {
        let counts = self.counts().stored.each_ref().map(|word| word.get());
        let (mut change, mut held) = (BanChange { counts, ..BanChange::default() }, Vec::new());
        for of_prefix in bans.chunk_by(|a, b| a.prefix == b.prefix) {
            let prefix = of_prefix[0].prefix;
            let found = if counts == [0, 0] { None } else { self.trie.longest_holding(prefix)? };
            let earlier = found.filter(|(its, _)| *its == prefix).map(|(_, entry)| entry);
            held.clear();
            if let Some(entry) = &earlier {
                self.unpack(prefix, entry, now, &mut held)?;
                for (count, its) in change.counts.iter_mut().zip(count(entry)) {
                    *count = count.saturating_sub(its);
                }
            }
            of_prefix.iter().for_each(|ban| change.put(ban, &mut held, now));
            if held.is_empty() {
                change.emptied.extend(earlier.map(|_| Key::from(prefix)));
                continue;
            }
            let entry = self.pack(prefix, &held)?;
            change.counts.iter_mut().zip(count(&entry)).for_each(|(count, its)| *count += its);
            change.keys.push(prefix.into());
            change.entries.push(entry);
            change.earlier.extend(earlier.map(|entry| (prefix.into(), entry)));
        }
        Ok(change)
    }

    fn pack(&mut self, prefix: Prefix, bans: &[ActiveBan]) -> Result<BanEntry> {
        let mut entry = BanEntry::zeroed();
        entry.longest.bits = Key::from(prefix).bits;
        for (place, ban) in bans.iter().enumerate() {
            entry.longest.until = entry.longest.until.max(ban.until);
            (entry.ends[place], entry.dates[place]) = (ban.until, ban.date);
            entry.tags[place] =
                self.labels.id_of((ban.owner.name().cloned(), ban.reason.clone()))?
                    | (BanEntry::AUTOMATIC * u32::from(ban.is_automatic()))
                    | (BanEntry::FROM_CLUSTER * u32::from(ban.is_from_cluster));
        }
        Ok(entry)
    }

    /// Removes the bans that have ended and the labels that none has, and counts what is left.
    fn clear_out(&mut self, now: u64) -> Result<()> {
        let (mut ended, mut keys, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        let (mut stored, mut first_end, mut labels) = ([0; 2], FOREVER, HashSet::default());
        let filter = Draft::new();
        self.trie.walk(|prefix, mut entry| {
            let before = entry.ends;
            entry.ends = before.map(|end| if end > now { end } else { 0 });
            for (end, tag) in entry.ends.into_iter().zip(entry.tags).filter(|(end, _)| *end != 0) {
                first_end = first_end.min(end);
                labels.insert(tag & BanEntry::LABEL);
            }
            stored.iter_mut().zip(count(&entry)).for_each(|(count, its)| *count += its);
            if entry.longest.until <= now {
                ended.push(prefix.into());
                return ControlFlow::Continue(());
            }
            filter.add(prefix);
            if entry.ends != before {
                keys.push(prefix.into());
                entries.push(entry);
            }
            ControlFlow::Continue(())
        })?;
        self.writable()?.remove(&ended)?;
        self.writable()?.write(&keys, &entries).map_err(|(_, error)| error)?;
        self.labels.keep_only(&labels)?;
        let counts = self.counts();
        counts.stored.iter().zip(stored).for_each(|(word, count)| word.set(count));
        counts.first_end.set(first_end);
        counts.writes_left.set(FEWEST_WRITES.max(stored[0] + stored[1]));
        self.install_filter(&filter, now)
    }

    fn counts(&self) -> &BanCounts {
        &self.control[0].bans
    }

    fn writable(&self) -> Result<&BatchMap<Key, BanEntry>> {
        self.trie.0.as_ref().context("the program has no map of bans")
    }
}

impl BanChange {
    /// Puts `ban` among those that its prefix has, in place of its owner's.
    fn put(&mut self, ban: &ActiveBan, held: &mut Vec<ActiveBan>, now: u64) {
        let earlier = held.iter().position(|its| its.owner == ban.owner).map(|at| held.remove(at));
        if ban.until <= now {
            return self.bans.push(ban.lifted());
        }
        let is_full = ban.is_automatic() && self.counts[1] >= MAX_COPIED_BANS as u64;
        if is_full && earlier.is_none() {
            return self.left_out.push(ban.clone());
        }
        if held.len() == MAX_OWNERS {
            // Every node of a cluster must pick the same one.
            let rank = |its: &ActiveBan| (its.until, its.date, its.owner.clone());
            held.sort_by_key(rank);
            if rank(ban) < rank(&held[0]) {
                return self.crowded_out.push(ban.clone());
            }
            let shortest = held.remove(0);
            match self.bans.iter_mut().rev().take(MAX_OWNERS).find(|its| **its == shortest) {
                Some(only_planned) => *only_planned = shortest.lifted(),
                None => self.bans.push(shortest.lifted()),
            }
            self.crowded_out.push(shortest);
        }
        self.shortened.extend(earlier.filter(|earlier| earlier.until > ban.until));
        self.outlasting.extend(held.iter().filter(|other| other.until > ban.until).cloned());
        self.bans.push(ban.clone());
        held.push(ban.clone());
    }
}

/// The bans in an entry, ended ones included: by hand, and automatic.
fn count(entry: &BanEntry) -> [u64; 2] {
    let mut counts = [0; 2];
    for (_, tag) in entry.ends.iter().zip(entry.tags).filter(|(end, _)| **end != 0) {
        counts[usize::from(tag & BanEntry::AUTOMATIC != 0)] += 1;
    }
    counts
}
