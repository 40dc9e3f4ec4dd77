//! Carries ban records between the kernel and Redis. It has a thread and a connection of its own,
//! so that no number of bans delays the exchange of limits.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    PERIOD,
    ban_records::{BanRecords, Moment, OwnedRecord},
    batch::{Id, NodeId, knows_owners},
    journal::Journal,
    store::Store,
};
use crate::{
    attachment::{Attachment, Editor, PinRoot, State},
    bans::BanChange,
    kernel::{date, now},
    lockout::Lifelines,
};

/// In a storm of bans, reading them takes at most one part in this many of the time.
const DUTY: u32 = 5;

/// Each time that records are forgotten, the rest are published and fetched again.
const FORGETTING: Duration = Duration::from_secs(30);

/// What the thread of limits and the thread of bans tell each other.
#[derive(Default)]
pub struct Notices {
    /// The digest of what Redis holds for this node.
    pub published: AtomicU64,
    pub peers: Mutex<Vec<PeerNotice>>,
}

#[derive(Clone, Copy)]
pub struct PeerNotice {
    pub id: NodeId,
    pub digest: Id,
    /// One instant, on its clock and on this node's.
    pub clocks: (u64, u64),
}

pub struct BanSync {
    pub root: PinRoot,
    pub interface: String,
    pub node: NodeId,
    pub store: Store,
    pub notices: Arc<Notices>,
    pub journal: Journal,
}

/// What lasts as long as the attachment does.
struct Session {
    attachment: Attachment,
    records: BanRecords,
    /// The digest of what was last read from each peer.
    merged: BTreeMap<NodeId, Id>,
    /// The digest of the records in Redis, and whether they are there for earlier releases too.
    published: Option<(Id, bool)>,
    /// When the bans were last read: the kernel's count of all changes, and of those to its trie.
    changes_seen: Option<(u64, u64)>,
    next_look: Instant,
    next_forgetting: Instant,
}

impl BanSync {
    pub fn run(mut self) {
        let mut session = None;
        loop {
            let started = Instant::now();
            // The thread of limits reports an interface that is not attached, or not this node's.
            session = self.continued(session).ok();
            if let Some(session) = &mut session
                && session.attachment.state.control().cluster.node.get() == self.node
            {
                let fault = self.round(session).err();
                self.journal.fault(fault.map(|error| format!("bans are not shared: {error:#}")));
            }
            std::thread::sleep(PERIOD.max(started.elapsed()));
        }
    }

    fn continued(&self, earlier: Option<Session>) -> Result<Session> {
        let earlier = match earlier {
            Some(session) if session.attachment.state.is_in_force() => return Ok(session),
            other => other,
        };
        let attachment = Attachment::open(&self.root, &self.interface)?;
        let since = |attachment: &Attachment| attachment.state.manifest.attached_at;
        if let Some(session) = earlier.filter(|its| since(&its.attachment) == since(&attachment)) {
            return Ok(Session { attachment, ..session });
        }
        // An attach restores its bans before it lets go, and they must not pass for new ones.
        Ok(Session::new(Editor::open(&self.root, &self.interface)?.attachment))
    }

    fn round(&mut self, session: &mut Session) -> Result<()> {
        session.look(self.node)?;
        let peers = self.notices.peers.lock().expect("a panic ends the process").clone();
        let news = match self.exchange(session, &peers) {
            Ok(news) => news,
            // The thread of limits reports that too.
            Err(_) if peers.is_empty() => None,
            Err(error) => return Err(error),
        };
        self.store.take_skipped().into_iter().for_each(|line| self.journal.once(line));
        if let Some((peer, news)) = news {
            if !news.is_empty() {
                self.apply(session, news)?;
            }
            session.merged.insert(peer.id, peer.digest);
        }
        Ok(())
    }

    /// Publishes this node's records, and gives the news from one peer that may know more.
    fn exchange(
        &mut self,
        Session { records, merged, published, .. }: &mut Session,
        peers: &[PeerNotice],
    ) -> Result<Option<(PeerNotice, Vec<OwnedRecord>)>> {
        let has_earlier_peers = peers.iter().any(|peer| !knows_owners(peer.id));
        let wanted = Some((records.digest, has_earlier_peers));
        if published.take() != wanted || !self.store.has_bans(has_earlier_peers)? {
            let by_prefix = has_earlier_peers.then(|| records.by_prefix());
            self.store.publish_bans(&records.by_owner(), by_prefix.as_deref())?;
            self.notices.published.store(records.digest, Relaxed);
        }
        *published = wanted;

        merged.retain(|id, _| peers.iter().any(|peer| peer.id == *id));
        let differing = peers.iter().filter(|peer| {
            peer.digest != records.digest && merged.get(&peer.id) != Some(&peer.digest)
        });
        // Any will do, as long as it is not always the same one.
        let Some(peer) = differing.max_by_key(|peer| (peer.id | 1).wrapping_mul(now())) else {
            return Ok(None);
        };
        let Some(theirs) = self.store.bans_of(peer.id)? else { return Ok(None) };
        let (then, now) = peer.clocks;
        let (news, skipped) = records.news(theirs, then, Moment { now, ..moment() });
        if skipped > 0 {
            let id = peer.id;
            self.journal.once(format!("skipping bans of node {id} whose stamps are impossible"));
        }
        Ok(Some((*peer, news)))
    }

    /// Changes the kernel to match.
    fn apply(&mut self, session: &mut Session, news: Vec<OwnedRecord>) -> Result<()> {
        let lifelines = Lifelines::find()?;
        let mut editor = Editor::open(&self.root, &self.interface)?;
        // With other commands locked out, none of their changes can be overwritten unseen.
        let (state, commits_seen) =
            (&editor.attachment.state, session.changes_seen.map(|its| its.1));
        ensure!(
            state.manifest.attached_at == session.attachment.state.manifest.attached_at,
            "the interface was attached again"
        );
        if commits_seen != Some(changes(state).1) {
            session.changes_seen = observe(&mut session.records, state, self.node)?;
            ensure!(session.changes_seen.is_some(), "a trial has just ended");
        }
        let news = session.records.still_news(news);
        let mut bans = session.records.superseded_by(&news);
        let changes_to_make = news.iter().filter(|record| !session.records.is_in_kernel(record));
        bans.extend(changes_to_make.map(OwnedRecord::as_ban).filter(|ban| {
            let lifeline =
                lifelines.covered_by(ban.prefix, state.policy()).filter(|_| ban.until != 0);
            let ignoring = |(role, address)| {
                let prefix = ban.prefix;
                format!("ignoring the cluster's ban of {prefix}, which covers the {role} {address}")
            };
            lifeline.map(|its| self.journal.once(ignoring(its))).is_none()
        }));
        let change = match editor.prepare_bans(bans.clone()) {
            Ok(change) => change,
            // Unbans must get through even when there is no room for the bans.
            Err(error) => {
                bans.retain(|ban| ban.until == 0);
                let lifting = editor.prepare_bans(bans)?;
                self.commit(&mut editor, session, &lifting)?;
                return Err(error);
            }
        };
        self.commit(&mut editor, session, &change)?;
        if !change.left_out.is_empty() {
            self.journal.once("there is no room for more of the cluster's automatic bans".into());
        }
        if !change.crowded_out.is_empty() {
            self.journal.once("a prefix has too many owners, so its shortest bans give way".into());
            // The next look misses them in the kernel, and so lifts them on every node.
            session.records.expect(&change.crowded_out);
            session.changes_seen = None;
        }
        news.into_iter().for_each(|record| session.records.insert(record));
        Ok(())
    }

    fn commit(
        &mut self,
        editor: &mut Editor,
        session: &mut Session,
        change: &BanChange,
    ) -> Result<()> {
        editor
            .commit_bans(change)?
            .into_iter()
            .for_each(|unsaved| self.journal.once(unsaved.cause));
        session.records.expect(&change.bans);
        if let Some((_, commits)) = &mut session.changes_seen {
            *commits = changes(&editor.attachment.state).1;
        }
        Ok(())
    }
}

impl Session {
    fn new(attachment: Attachment) -> Self {
        Self {
            attachment,
            records: BanRecords::default(),
            merged: BTreeMap::new(),
            published: None,
            changes_seen: None,
            next_look: Instant::now(),
            next_forgetting: Instant::now() + FORGETTING,
        }
    }

    /// Notes local changes, whether or not Redis can be reached.
    fn look(&mut self, node: NodeId) -> Result<()> {
        let (started, state) = (Instant::now(), &self.attachment.state);
        if started >= self.next_look && self.changes_seen != Some(changes(state)) {
            self.changes_seen = observe(&mut self.records, state, node)?;
            self.next_look = started + started.elapsed() * DUTY;
        }
        if started >= self.next_forgetting {
            self.records.forget_ended(now());
            self.next_forgetting = started + FORGETTING;
        }
        Ok(())
    }
}

/// Gives the counts of changes that it has seen. Nothing, if the policy changed meanwhile: an upgrade
/// or a detach removes maps, and what went with them was not lifted.
fn observe(records: &mut BanRecords, state: &State, node: NodeId) -> Result<Option<(u64, u64)>> {
    let (seen, stored) = (changes(state), state.bans().and_then(|bans| bans.stored(now())));
    if !state.is_in_force() {
        return Ok(None);
    }
    records.observe(stored?, node, moment());
    Ok(Some(seen))
}

fn changes(state: &State) -> (u64, u64) {
    (state.control().ban_changes.get(), state.control().bans.commits.get())
}

fn moment() -> Moment {
    Moment { now: now(), date: date() }
}
