//! Keeps one interface in its cluster, through every fault.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};

use super::{
    Batch, ClusterName, Node, NodeId, PERIOD, SILENCE, Server,
    ban_sync::BanSync,
    batch::{Id, digest},
    store::Store,
};
use crate::{
    kernel::{Attachment, PinRoot, now, random_words},
    logging::Log,
    policy::{Policy, Side, some_of, stored},
};

const RETRY: Duration = Duration::from_millis(250);

/// A state that changes more often than this is not logged each time.
const QUIET: Duration = Duration::from_secs(1);

pub struct Member {
    root: PinRoot,
    interface: String,
    server: Server,
    cluster: ClusterName,
    log: Log,
    id: NodeId,
    store: Option<Store>,
    session: Option<Session>,
}

/// What lasts as long as one policy does. The bans last as long as the attachment.
struct Session {
    attachment: Attachment,
    policy: Id,
    node: Node,
    bans: BanSync,
}

impl Member {
    pub fn new(
        root: PinRoot,
        interface: String,
        server: Server,
        cluster: ClusterName,
        log: Log,
    ) -> Result<Self> {
        let [id] = random_words()?;
        Ok(Self { root, interface, server, cluster, log, id: id | 1, store: None, session: None })
    }

    pub fn run(mut self, is_stopping: &AtomicBool) {
        let (mut logged, mut next_line) = (String::new(), Instant::now());
        while !is_stopping.load(Relaxed) {
            let started = Instant::now();
            let round = self.round();
            let in_touch =
                |Session { attachment: Attachment { state, .. }, node, .. }: &Session| {
                    state.is_in_force() && node.miss(state.view(), now())
                };
            let pause = if round.is_ok() || self.session.as_ref().is_some_and(in_touch) {
                PERIOD
            } else {
                RETRY
            };
            let state = round
                .unwrap_or_else(|error| format!("limits are local: {error:#}").replace("\n ", ";"));
            if state != logged && started >= next_line {
                self.say(&state);
                (logged, next_line) = (state, started + QUIET);
            }
            std::thread::sleep(pause.saturating_sub(started.elapsed()));
        }
        if let Some(session) = &self.session {
            let words = &session.attachment.state.control().cluster;
            if words.node.replace(self.id, 0) {
                words.until.set(0);
            }
        }
    }

    fn say(&self, line: &str) {
        (self.log)(format_args!("{}: {line}", self.interface.escape_debug()));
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
        let Session { attachment: Attachment { state, .. }, policy, node, bans } = session;
        let words = &state.control().cluster;
        let holder = words.node.get();
        if holder != self.id && (now() < words.until.get() || !words.node.replace(holder, self.id))
        {
            bail!("another `limiter serve` has this interface in a cluster");
        }
        words.until.set(now() + SILENCE.as_nanos() as u64);
        bans.look(state, self.id)?;

        let unreachable = |error| anyhow!("cannot use Redis at {}: {error}", self.server);
        let mut store = self
            .store
            .take()
            .map_or_else(|| Store::connect(&self.server, &self.cluster, self.id), Ok)
            .map_err(unreachable)?;
        bans.publish(&mut store).map_err(unreachable)?;
        let name =
            format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), self.interface);
        let batch = Batch {
            name,
            policy: *policy,
            bans: bans.published,
            ..node.report(state.view(), now())
        };
        let batches = store.exchange(&batch).map_err(unreachable)?;
        // Another policy may have another clock, on which these charges would mean something else.
        if state.is_in_force() {
            node.settle(state.view(), batches, now());
        }
        let news = bans.fetch(&mut store, &node.peers).map_err(unreachable)?;
        self.store = Some(store);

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
        if !news.is_empty() {
            match bans.apply(news, &self.root, &self.interface, self.id) {
                Ok(ignored) => ignored.iter().for_each(|line| self.say(line)),
                Err(error) => {
                    summary += &format!("; cannot take on its bans: {error:#}").replace("\n ", ";")
                }
            }
        }
        Ok(summary)
    }
}

impl Session {
    fn open(root: &PinRoot, interface: &str, earlier: Option<Self>) -> Result<Self> {
        let attachment = Attachment::open(root, interface)?;
        attachment.require_format(3)?;
        let state = &attachment.state;
        let (policy, mut node, mut bans) =
            (policy_digest(state.policy())?, Node::new(state.view()), BanSync::new());
        if let Some(earlier) = earlier.filter(|earlier| {
            earlier.attachment.state.manifest.attached_at == state.manifest.attached_at
        }) {
            (node.peers, bans) = (earlier.node.peers, earlier.bans);
        }
        Ok(Self { attachment, policy, node, bans })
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
