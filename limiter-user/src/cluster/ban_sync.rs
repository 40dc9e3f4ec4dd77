//! Carries ban records between the kernel and Redis.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::Result;

use super::{
    ban_records::BanRecords,
    batch::{BanRecord, Id, NodeId},
    peers::Peers,
    store::Store,
};
use crate::{
    kernel::{ActiveBan, BanOwner, Editor, PinRoot, State, now},
    lockout::Lifelines,
};

/// In a storm of bans, reading them takes at most one part in this many of the time.
const DUTY: u32 = 10;

pub struct BanSync {
    records: BanRecords,
    /// The digest of what Redis holds for this node.
    pub published: Id,
    /// The digest of what was last read from each peer.
    merged: BTreeMap<NodeId, Id>,
    /// The kernel's count of changes when its bans were last read.
    changes_seen: Option<u64>,
    next_look: Instant,
}

impl BanSync {
    pub fn new() -> Self {
        Self {
            records: BanRecords::default(),
            published: 0,
            merged: BTreeMap::new(),
            changes_seen: None,
            next_look: Instant::now(),
        }
    }

    /// Notes local changes, whether or not Redis can be reached.
    pub fn look(&mut self, state: &State, node: NodeId) -> Result<()> {
        let started = Instant::now();
        if started >= self.next_look {
            self.observe(state, node)?;
            self.records.forget_ended(now());
            self.next_look = started + started.elapsed() * DUTY;
        }
        Ok(())
    }

    fn observe(&mut self, state: &State, node: NodeId) -> Result<()> {
        let changes = Some(state.control().ban_changes.get());
        if changes != self.changes_seen {
            let mut bans = state.bans()?.active(now())?;
            bans.retain(|ban| !ban.is_on_trial);
            bans.dedup_by_key(|ban| ban.prefix);
            self.records.observe(&bans, node, now());
            self.changes_seen = changes;
        }
        Ok(())
    }

    pub fn publish(&mut self, store: &mut Store) -> Result<()> {
        if !store.has_ban_records || self.published != self.records.digest {
            store.publish_ban_records(&self.records.all())?;
            self.published = self.records.digest;
        }
        Ok(())
    }

    /// Reads the records of one peer that may know more, and gives those that are news.
    pub fn fetch(&mut self, store: &mut Store, peers: &Peers) -> Result<Vec<BanRecord>> {
        self.merged.retain(|merged, _| peers.iter().any(|(id, _)| id == merged));
        let differing = peers.iter().filter(|(id, peer)| {
            peer.batch.bans != self.records.digest && self.merged.get(id) != Some(&peer.batch.bans)
        });
        // Any will do, as long as it is not always the same one.
        let Some((id, peer)) =
            differing.max_by_key(|(_, peer)| peer.batch.bans.wrapping_mul(peer.batch.time))
        else {
            return Ok(Vec::new());
        };
        let Some(theirs) = store.ban_records_of(*id)? else { return Ok(Vec::new()) };
        self.merged.insert(*id, peer.batch.bans);
        Ok(self.records.news(theirs, peer.batch.time, peer.made_at))
    }

    /// Changes the kernel to match, and gives a line about each ban that would cut this host off.
    pub fn apply(
        &mut self,
        news: Vec<BanRecord>,
        root: &PinRoot,
        interface: &str,
        node: NodeId,
    ) -> Result<Vec<String>> {
        // If this fails, the records are fetched again.
        let merged = std::mem::take(&mut self.merged);
        let (mut editor, lifelines) = (Editor::open(root, interface)?, Lifelines::find()?);
        // With other commands locked out, none of their changes can be overwritten unseen.
        self.observe(&editor.attachment.state, node)?;
        let news = self.records.news(news, 0, 0);
        let policy = editor.attachment.state.policy().clone();
        let lifeline_in = |record: &BanRecord| {
            lifelines.covered_by(record.prefix, &policy).filter(|_| record.is_ban)
        };

        let lifted: BTreeSet<_> =
            news.iter().filter(|record| !record.is_ban).map(|record| record.prefix).collect();
        let set = lifted.iter().copied().collect();
        let held = editor.attachment.state.bans()?.overlapping(&set, now())?;
        let mut bans: Vec<_> =
            held.iter().filter(|ban| lifted.contains(&ban.prefix)).map(ActiveBan::lifted).collect();
        let wanted = news.iter().filter(|record| record.is_ban && lifeline_in(record).is_none());
        bans.extend(wanted.map(|record| ActiveBan {
            is_from_cluster: true,
            ..ActiveBan::new(record.prefix, BanOwner::Anonymous, record.until)
        }));
        let change = editor.prepare_bans(bans)?;
        editor.commit_bans(&change)?;
        news.iter().for_each(|record| self.records.adopt(*record, lifeline_in(record).is_none()));
        self.merged = merged;
        let ignored = news.iter().filter_map(|record| {
            let (role, address) = lifeline_in(record)?;
            Some(format!(
                "ignoring the cluster's ban of {}, which covers the {role} {address}",
                record.prefix
            ))
        });
        Ok(ignored.collect())
    }
}
