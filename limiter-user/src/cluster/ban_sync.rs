//! Carries bans and unbans between the kernel and Redis. It has a thread and a connection of its
//! own, so that no number of bans delays the exchange of limits.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    PERIOD,
    batch::{Id, NodeId},
    journal::Journal,
    store::Store,
};
use crate::{
    attachment::{Attachment, Editor, PinRoot},
    bans::{
        Ban, Moment, Source, Uptime,
        cluster::{Clocks, Ledger},
    },
    kernel::now,
    lockout::GuardedPeers,
};

/// In a storm of bans, reading them takes at most one part in this many of the time.
const DUTY: u32 = 5;

/// How often the bans are read again, to leave out those that have ended.
const REFRESH: Duration = Duration::from_secs(30);

/// How often a ban that was held back is tried again.
const RETRY: Duration = Duration::from_secs(1);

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
    pub clocks: Clocks,
}

pub struct BanSync {
    pub root: PinRoot,
    pub interface: String,
    pub node: NodeId,
    pub store: Store,
    pub notices: Arc<Notices>,
    pub journal: Journal,
}

/// What lasts as long as the attachment does. All of it can be worked out again.
struct Session {
    attachment: Attachment,
    ledger: Ledger,
    /// The kernel's count of changes when the ledger was read.
    changes_seen: Option<u64>,
    /// The digest of what was last read from each peer.
    merged: BTreeMap<NodeId, Id>,
    /// The digest of the ledger in Redis.
    published: Option<Id>,
    /// Bans that would have cut off the gateway or an SSH client.
    held_back: Vec<Ban>,
    next_look: Instant,
    next_refresh: Instant,
    next_retry: Instant,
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
        Ok(match earlier.filter(|session| since(&session.attachment) == since(&attachment)) {
            Some(session) => Session { attachment, changes_seen: None, ..session },
            None => Session::new(attachment),
        })
    }

    fn round(&mut self, session: &mut Session) -> Result<()> {
        if session.attachment.state.control().has_shared_bans.get() == 0 {
            // No ban may leave this node before it keeps its unbans.
            self.edit(Editor::share_bans)?;
        }
        session.look()?;
        let peers = self.notices.peers.lock().expect("a panic ends the process").clone();
        let news = match self.exchange(session, &peers) {
            Ok(news) => news,
            // The thread of limits reports that too.
            Err(_) if peers.is_empty() => None,
            Err(error) => return Err(error),
        };
        self.store.take_skipped().into_iter().for_each(|line| self.journal.once(line));
        if let Some((peer, news)) = news {
            self.take_on(session, news)?;
            session.merged.insert(peer.id, peer.digest);
        }
        if Instant::now() >= session.next_retry {
            session.next_retry = Instant::now() + RETRY;
            self.retry_held_back(session)?;
        }
        Ok(())
    }

    /// Publishes this node's ledger, and gives the news from one peer that may know more.
    fn exchange(
        &mut self,
        Session { ledger, merged, published, .. }: &mut Session,
        peers: &[PeerNotice],
    ) -> Result<Option<(PeerNotice, Vec<Ban>)>> {
        if published.take() != Some(ledger.digest) || !self.store.has_bans()? {
            self.store.publish_bans(&ledger.groups())?;
            self.notices.published.store(ledger.digest, Relaxed);
        }
        *published = Some(ledger.digest);

        merged.retain(|id, _| peers.iter().any(|peer| peer.id == *id));
        let differing = peers.iter().filter(|peer| {
            peer.digest != ledger.digest && merged.get(&peer.id) != Some(&peer.digest)
        });
        // Any will do, as long as it is not always the same one.
        let Some(peer) = differing.max_by_key(|peer| (peer.id | 1).wrapping_mul(now())) else {
            return Ok(None);
        };
        let Some(theirs) = self.store.bans_of(peer.id)? else { return Ok(None) };
        let (news, skipped) = ledger.news(theirs, peer.clocks, Moment::now());
        if skipped > 0 {
            let id = peer.id;
            self.journal.once(format!("skipping bans of node {id} whose stamps are impossible"));
        }
        Ok(Some((*peer, news)))
    }

    fn retry_held_back(&mut self, session: &mut Session) -> Result<()> {
        let mut bans = std::mem::take(&mut session.held_back);
        let now = Uptime::now();
        bans.retain(|ban| ban.holds_at(now));
        bans.sort_by(|a, b| (a.subject(), b.rank()).cmp(&(b.subject(), a.rank())));
        bans.dedup_by(|a, b| a.subject() == b.subject());
        self.take_on(session, bans.clone()).inspect_err(|_| session.held_back = bans)
    }

    fn take_on(&mut self, session: &mut Session, mut bans: Vec<Ban>) -> Result<()> {
        if bans.iter().any(|ban| !ban.is_lifted) {
            let peers = GuardedPeers::find()?;
            let policy = session.attachment.state.policy();
            session.held_back.extend(bans.extract_if(.., |ban| {
                let peer = (!ban.is_lifted).then(|| peers.cut_by(ban, policy)).flatten();
                let Some((role, address)) = peer else { return false };
                self.journal.once(format!(
                    "ignoring the cluster's ban of {}, which covers the {role} {address}, for as long as it does",
                    ban.prefix
                ));
                true
            }));
        }
        if bans.is_empty() {
            return Ok(());
        }
        if self.edit(|editor| impose(editor, bans))? != 0 {
            self.journal.once("there is no room for more of the cluster's automatic bans".into());
        }
        Ok(())
    }

    fn edit<T>(&mut self, work: impl FnOnce(&mut Editor) -> Result<T>) -> Result<T> {
        let mut editor = Editor::open(&self.root, &self.interface)?;
        let outcome = work(&mut editor);
        editor.take_warnings().into_iter().for_each(|warning| self.journal.once(warning.cause));
        outcome
    }
}

/// Gives how many automatic bans found no room.
fn impose(editor: &mut Editor, mut bans: Vec<Ban>) -> Result<usize> {
    editor.share_bans()?;
    match editor.prepare_bans(bans.clone(), Source::Copy) {
        Ok(change) => editor.commit_bans(&change).map(|()| change.left_out),
        // Unbans must get through even when there is no room for the bans.
        Err(error) => {
            bans.retain(|ban| ban.is_lifted);
            let lifting = editor.prepare_bans(bans, Source::Copy)?;
            editor.commit_bans(&lifting).and(Err(error))
        }
    }
}

impl Session {
    fn new(attachment: Attachment) -> Self {
        Self {
            attachment,
            ledger: Ledger::default(),
            changes_seen: None,
            merged: BTreeMap::new(),
            published: None,
            held_back: Vec::new(),
            next_look: Instant::now(),
            next_refresh: Instant::now() + REFRESH,
            next_retry: Instant::now(),
        }
    }

    /// Reads the ledger from the kernel, if it may have changed.
    fn look(&mut self) -> Result<()> {
        let started = Instant::now();
        let now = Moment::now();
        let state = &self.attachment.state;
        let changes = state.control().ban_changes.get();
        let has_aged = started >= self.next_refresh
            || self.ledger.changes_at.is_some_and(|end| end <= now.uptime);
        let is_due = started >= self.next_look && (self.changes_seen != Some(changes) || has_aged);
        if !is_due && self.changes_seen.is_some() {
            return Ok(());
        }
        let ledger = Ledger::of(state.bans()?.with_unbans(now)?);
        if has_aged {
            self.next_refresh = started + REFRESH;
        }
        if has_aged && ledger.digest != self.ledger.digest {
            // What has ended here may have hidden an earlier ban of a peer's.
            self.merged.clear();
        }
        self.ledger = ledger;
        self.changes_seen = Some(changes);
        self.next_look = started + started.elapsed() * DUTY;
        Ok(())
    }
}
