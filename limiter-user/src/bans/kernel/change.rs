//! Changes many bans at once, or none. Whatever can be refused is refused before any is written.

use anyhow::{Result, bail};
use limiter_common::layout::bans::FOREVER;

use super::{Bans, pages::Census, scopes::ScopeEntries, writes::Writes};
use crate::{
    bans::{
        ban::Ban,
        merge::{Merge, Source},
        time::Moment,
    },
    problem::Problem,
};

/// Bans by hand, on this node or another.
pub const MAX_BANS: usize = 1 << 20;

/// Automatic bans from other nodes or from before a restart. They have a room of their own.
pub const MAX_COPIED_BANS: usize = 1 << 18;

/// Enough to lift all of those at once.
pub const MAX_UNBANS: usize = MAX_BANS + MAX_COPIED_BANS;

/// Holds only while no other command can change the bans.
#[derive(Default)]
pub struct BanChange {
    /// What it imposes and lifts, in the order of the prefixes.
    pub bans: Vec<Ban>,
    /// The same owners' earlier bans that would have lasted longer.
    pub shortened: Vec<Ban>,
    /// Other owners' bans of the same prefixes that do last longer.
    pub outlasting: Vec<Ban>,
    /// How many automatic ones found no room.
    pub left_out: usize,
    /// Those of the program's own bans that it lifts.
    released: Vec<Ban>,
    writes: Writes,
}

impl BanChange {
    pub fn imposes_any(&self) -> bool {
        self.bans.iter().any(|ban| !ban.is_lifted)
    }

    fn put(&mut self, ban: &Ban, held: &mut Vec<Ban>, merge: Merge) {
        let is_replaced = |other: &&Ban| other.subject() == ban.subject() && !other.is_lifted;
        let replaced = held.iter().find(is_replaced).cloned();
        let Census { automatic, unbans, .. } = self.writes.census;
        if replaced.is_none() && ban.is_lifted && unbans >= MAX_UNBANS as u64 {
            return;
        }
        if replaced.is_none()
            && !ban.is_lifted
            && ban.is_automatic()
            && automatic >= MAX_COPIED_BANS as u64
        {
            self.left_out += 1;
            return;
        }
        if merge.source == Source::Command && !ban.is_lifted {
            self.shortened.extend(replaced.filter(|replaced| replaced.end > ban.end));
            let longer = held.iter().filter(|other| {
                other.subject() != ban.subject()
                    && other.covers.includes(&ban.covers)
                    && other.holds_at(ban.end)
            });
            self.outlasting.extend(longer.cloned());
        }
        self.bans.extend(merge.put(held, ban.clone()));
    }
}

impl Bans {
    pub fn prepare(
        &mut self,
        mut bans: Vec<Ban>,
        source: Source,
        keeps_unbans: bool,
        now: Moment,
    ) -> Result<BanChange> {
        bans.sort_by_key(|ban| (ban.prefix, ban.rank()));
        let merge = Merge { source, keeps_unbans, now: now.uptime };
        let needs_filter = self.filter.is_some() && !self.control().has_whole_ban_filter();
        if self.control().bans.writes_left.get() <= 1 || needs_filter {
            self.clear_out(now.uptime, 0)?;
        }
        let mut change = self.plan(&bans, merge, now)?;
        let is_short = change.writes.census.by_hand > MAX_BANS as u64 || change.left_out != 0;
        let surplus_unbans = change.writes.census.unbans.saturating_sub(MAX_UNBANS as u64);
        if surplus_unbans != 0 || (is_short && now.uptime.0 >= self.control().bans.first_end.get())
        {
            self.clear_out(now.uptime, surplus_unbans as usize)?;
            change = self.plan(&bans, merge, now)?;
        }
        let by_hand = change.writes.census.by_hand;
        if by_hand > MAX_BANS as u64 {
            bail!(Problem::new(
                format!("that would make {by_hand} bans, and there is room for {MAX_BANS}"),
                "lift some, or move them to a list in the policy's deny_files",
            ));
        }
        Ok(change)
    }

    pub fn commit(&self, change: &BanChange) -> Result<()> {
        let counts = &self.control().bans;
        // If this is killed, the next command counts afresh.
        let first_end = counts.first_end.get();
        let writes_left = counts.writes_left.get();
        counts.writes_left.set(0);
        let imposed = || change.bans.iter().filter(|ban| !ban.is_lifted);
        if change.imposes_any() {
            self.control().has_no_manual_ban.set(0);
        }
        if imposed().any(|ban| !ban.covers.is_everything()) {
            self.control().has_narrow_bans.set(1);
        }
        imposed().for_each(|ban| self.mark(ban.prefix));
        let written = self.automatic.lift(&change.released, || change.writes.make(&self.trie));
        self.count_commit();
        self.control().ban_changes.add(1);
        written?;
        self.set_census(change.writes.census);
        self.fill_coarse_bits_if_crowded();
        counts
            .first_end
            .set(imposed().map(|ban| ban.end.0).min().unwrap_or(FOREVER).min(first_end));
        counts.writes_left.set(writes_left.saturating_sub(change.bans.len() as u64).max(1));
        Ok(())
    }

    fn plan(&mut self, bans: &[Ban], merge: Merge, now: Moment) -> Result<BanChange> {
        let is_empty = self.census() == Census::default();
        let mut change = BanChange { writes: Writes::onto(self.census()), ..BanChange::default() };
        for of_prefix in bans.chunk_by(|a, b| a.prefix == b.prefix) {
            let prefix = of_prefix[0].prefix;
            let pages = if is_empty { Vec::new() } else { self.trie.pages(prefix)? };
            let mut held = self.unpack_all(prefix, &pages, now.uptime)?;
            let scopes = ScopeEntries::of(&held);
            let mut of_the_program = Vec::<Ban>::new();
            for ban in of_prefix.iter().filter(|ban| ban.is_automatic()) {
                if of_the_program.iter().all(|held| held.covers != ban.covers) {
                    let found = self.automatic.like(ban, now)?;
                    // One for a single TTL does not stand in for a ban of the whole source.
                    of_the_program.extend(found.filter(|held| ban.is_lifted || held.ttl.is_none()));
                }
            }
            held.extend(of_the_program.iter().cloned());
            let changes_before = change.bans.len();
            of_prefix.iter().for_each(|ban| change.put(ban, &mut held, merge));
            change.released.extend(of_the_program.into_iter().filter(|ban| !held.contains(ban)));
            if change.bans.len() != changes_before {
                held.retain(|ban| !ban.is_of_the_program());
                change.writes.replace(prefix, &pages, self.pack(prefix, &held)?);
                ScopeEntries::of(&held).replace(&scopes, &mut change.writes);
            }
        }
        Ok(change)
    }
}
