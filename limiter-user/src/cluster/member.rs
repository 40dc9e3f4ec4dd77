//! Keeps one interface in its cluster, through every fault.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use super::{
    Batch, ClusterName, Node, NodeId, PERIOD, SILENCE, Server,
    ban_sync::{BanSync, Notices, PeerNotice},
    batch::Id,
    connection::Connection,
    journal::Journal,
    store::Store,
};
use crate::{
    attachment::{Attachment, PinRoot, random_words},
    bans::{Uptime, cluster::Clocks},
    digest::digest,
    kernel::now,
    logging::Log,
    policy::{Policy, Side, stored},
    quote::some_of,
};

const RETRY: Duration = Duration::from_millis(250);

/// How long Redis may take over limits, and over bans, which can run to tens of megabytes.
const LIMITS_TIMEOUT: Duration = Duration::from_millis(500);
const BANS_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Member {
    root: PinRoot,
    interface: String,
    id: NodeId,
    store: Store,
    journal: Journal,
    notices: Arc<Notices>,
    session: Option<Session>,
}

/// What lasts as long as one policy does.
struct Session {
    attachment: Attachment,
    policy: Id,
    node: Node,
}

impl Member {
    /// Also gives its part that shares bans, to be run beside it.
    pub fn new(
        root: PinRoot,
        interface: String,
        server: &Server,
        cluster: &ClusterName,
        log: Log,
    ) -> Result<(Self, BanSync)> {
        let [random] = random_words()?;
        let id = random << 2 | 2;
        let notices = Arc::<Notices>::default();
        let store = |timeout| Store::new(Connection::new(server.clone(), timeout), cluster, id);
        let bans = BanSync {
            root: root.clone(),
            interface: interface.clone(),
            node: id,
            store: store(BANS_TIMEOUT),
            notices: notices.clone(),
            journal: Journal::new(log, &interface),
        };
        let store = store(LIMITS_TIMEOUT);
        let journal = Journal::new(log, &interface);
        Ok((Self { root, interface, id, store, journal, notices, session: None }, bans))
    }

    pub fn run(mut self, is_stopping: &AtomicBool) {
        while !is_stopping.load(Relaxed) {
            let started = Instant::now();
            let round = self.round();
            let in_touch =
                |Session { attachment: Attachment { state, .. }, node, .. }: &Session| {
                    state.is_in_force() && node.miss(state.view(), now())
                };
            let is_in_touch = round.is_ok() || self.session.as_ref().is_some_and(in_touch);
            self.tell_of_peers(is_in_touch);
            self.store.take_skipped().into_iter().for_each(|line| self.journal.once(line));
            self.journal
                .state(round.unwrap_or_else(|error| format!("limits are local: {error:#}")));
            let pause = if is_in_touch { PERIOD } else { RETRY };
            std::thread::sleep(pause.saturating_sub(started.elapsed()));
        }
        if let Some(session) = &self.session {
            let words = &session.attachment.state.control().cluster;
            if words.node.replace(self.id, 0) {
                words.until.set(0);
            }
        }
    }

    fn tell_of_peers(&self, is_in_touch: bool) {
        let peers = self
            .session
            .iter()
            .filter(|_| is_in_touch)
            .flat_map(|session| session.node.peers.iter());
        let notices = peers.map(|(&id, peer)| PeerNotice {
            id,
            digest: peer.batch.bans,
            clocks: Clocks { theirs: Uptime(peer.batch.time), ours: Uptime(peer.made_at) },
        });
        *self.notices.peers.lock().expect("a panic ends the process") = notices.collect();
    }

    /// Gives the state of the cluster in words.
    fn round(&mut self) -> Result<String> {
        let mut session = match self.session.take() {
            Some(session) if session.attachment.state.is_in_force() => session,
            earlier => Session::open(&self.root, &self.interface, earlier)?,
        };
        let state = self.sync(&mut session);
        self.session = Some(session);
        state
    }

    fn sync(&mut self, session: &mut Session) -> Result<String> {
        let Session { attachment: Attachment { state, .. }, policy, node } = session;
        let words = &state.control().cluster;
        let holder = words.node.get();
        if holder != self.id && (now() < words.until.get() || !words.node.replace(holder, self.id))
        {
            bail!("another `limiter serve` has this interface in a cluster");
        }
        words.until.set(now() + SILENCE.as_nanos() as u64);

        let name =
            format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), self.interface);
        let batch = Batch {
            name,
            policy: *policy,
            bans: self.notices.published.load(Relaxed),
            ..node.report(state.view(), now())
        };
        let batches = self.store.exchange(&batch)?;
        // Another policy may have another clock, on which these charges would mean something else.
        if state.is_in_force() {
            node.settle(state.view(), batches, now());
        }

        let differing = node.peers.iter().filter(|(_, peer)| peer.batch.policy != *policy);
        let differing: Vec<_> =
            differing.map(|(_, peer)| format!("{:?}", peer.batch.name)).collect();
        words.peers.set(node.peers.iter().len() as u64);
        words.differing_peers.set(differing.len() as u64);
        words.synced_at.set(now());
        let mut summary = format!("in a cluster of {}", node.peers.iter().len() + 1);
        if !differing.is_empty() {
            summary += &format!("; the policy differs on {}", some_of(&differing, ", "));
        }
        Ok(summary)
    }
}

impl Session {
    fn open(root: &PinRoot, interface: &str, earlier: Option<Self>) -> Result<Self> {
        let attachment = Attachment::open(root, interface)?;
        let state = &attachment.state;
        let policy = policy_digest(state.policy())?;
        let mut node = Node::new(state.view());
        if let Some(earlier) = earlier.filter(|earlier| {
            earlier.attachment.state.manifest.attached_at == state.manifest.attached_at
        }) {
            node.peers = earlier.node.peers;
        }
        Ok(Self { attachment, policy, node })
    }
}

/// Lists count by their entries, wherever those were written and in whatever order.
fn policy_digest(policy: &Policy) -> Result<Id> {
    let entries = |side| {
        policy.listings(side).map(|entry| digest(&(entry.prefix.first(), entry.prefix.length())))
    };
    let lists = [Side::Allow, Side::Deny].map(|side| entries(side).fold(0, u64::wrapping_add));
    Ok(digest(&(stored::to_json(&policy.without_files())?, lists)))
}
