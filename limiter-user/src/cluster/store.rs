//! The keys in Redis. Every command names one key, so Redis Cluster can shard them.

use std::str::FromStr;

use anyhow::{Result, anyhow};
use redis::{Cmd, Value, cmd};

use super::{
    batch::{Batch, FORMAT, NodeId},
    connection::Connection,
};
use crate::{
    bans::cluster::{self, SharedGroup},
    problem::Problem,
};

/// Every key expires this many milliseconds after it was last written.
const LIFETIME: i64 = 5000;

const MOST_NODES: usize = 1000;

#[derive(Clone)]
pub struct ClusterName(String);

impl FromStr for ClusterName {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
        match (1..=64).contains(&text.len()) && text.chars().all(is_plain) {
            true => Ok(Self(text.into())),
            false => Err(Problem::new(
                format!("{text:?} is not a usable name for a cluster"),
                "use up to 64 letters, digits, dots, dashes and underscores",
            )),
        }
    }
}

/// Where a node's bans and unbans are.
const BANS: &str = "owned-bans";

pub struct Store {
    connection: Connection,
    prefix: String,
    node: NodeId,
    /// As of the last exchange.
    peers: Vec<NodeId>,
    /// What the next exchange mends in the set of nodes.
    repairs: Vec<Cmd>,
    /// A line about each entry that could not be read.
    skipped: Vec<String>,
}

impl Store {
    pub fn new(connection: Connection, name: &ClusterName, node: NodeId) -> Self {
        let prefix = format!("limiter:{FORMAT}:{}", name.0);
        let (peers, repairs, skipped) = Default::default();
        Self { connection, prefix, node, peers, repairs, skipped }
    }

    pub fn take_skipped(&mut self) -> Vec<String> {
        std::mem::take(&mut self.skipped)
    }

    /// Publishes a batch and reads everybody else's, in one round trip.
    pub fn exchange(&mut self, batch: &Batch) -> Result<Vec<(NodeId, Batch)>> {
        let nodes = format!("{}:nodes", self.prefix);
        let mut commands = std::mem::take(&mut self.repairs);
        commands.extend([
            self.write("batch", postcard::to_stdvec(batch)?),
            Cmd::sadd(&nodes, self.node),
            Cmd::pexpire(&nodes, LIFETIME),
            // The thread of bans may be busy for longer than they last.
            self.prolong(BANS),
        ]);
        let ignored = commands.len();
        commands.push(Cmd::smembers(&nodes));
        commands.extend(self.peers.iter().map(|peer| Cmd::get(self.key("batch", *peer))));

        let mut replies = self.connection.run(commands)?.into_iter().skip(ignored);
        let members = replies.next();
        let mut batches = Vec::new();
        for (peer, reply) in std::mem::take(&mut self.peers).into_iter().zip(replies) {
            if !matches!(reply, Value::BulkString(_)) {
                self.repairs.push(Cmd::srem(&nodes, peer));
            }
            batches
                .extend(self.read("batch", peer, reply, Batch::decode).map(|batch| (peer, batch)));
        }
        self.read_members(&nodes, members.unwrap_or(Value::Nil));
        Ok(batches)
    }

    /// False if Redis has lost them.
    pub fn has_bans(&mut self) -> Result<bool> {
        Ok(self.connection.run(vec![self.prolong(BANS)])? == [Value::Int(1)])
    }

    pub fn publish_bans(&mut self, groups: &[SharedGroup]) -> Result<()> {
        self.connection.run(vec![self.write(BANS, cluster::encode(groups)?)]).map(drop)
    }

    /// Nothing if it has published none yet. What cannot be read counts as no bans.
    pub fn bans_of(&mut self, peer: NodeId) -> Result<Option<Vec<SharedGroup>>> {
        let reply = self.connection.run(vec![Cmd::get(self.key(BANS, peer))])?.pop();
        Ok(reply.filter(|reply| *reply != Value::Nil).map(|reply| {
            self.read(BANS, peer, reply, |bytes| Ok(cluster::decode(bytes)?)).unwrap_or_default()
        }))
    }

    fn read_members(&mut self, nodes: &str, reply: Value) {
        let Ok(members) = reply.into_sequence() else {
            self.skipped.push(format!("replacing {nodes} in Redis, which is not a set"));
            return self.repairs.push(Cmd::pexpire(nodes, 0));
        };
        for member in members {
            let Value::BulkString(member) = member else { continue };
            let node = str::from_utf8(&member).ok().and_then(|text| text.parse::<NodeId>().ok());
            match node.filter(|node| node.to_string().as_bytes() == member) {
                Some(node) if node == self.node || self.peers.len() == MOST_NODES => {}
                Some(node) => self.peers.push(node),
                None if self.repairs.len() >= MOST_NODES => {}
                None => {
                    let shown = member[..member.len().min(40)].escape_ascii();
                    self.skipped.push(format!("skipping \"{shown}\" in {nodes}, which is no node"));
                    self.repairs.push(Cmd::srem(nodes, member));
                }
            }
        }
    }

    fn read<T>(
        &mut self,
        kind: &str,
        peer: NodeId,
        reply: Value,
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Option<T> {
        let decoded = match reply {
            Value::Nil => return None,
            Value::BulkString(bytes) => decode(&bytes),
            _ => Err(anyhow!("it is not a string")),
        };
        let key = self.key(kind, peer);
        decoded.map_err(|error| self.skipped.push(format!("skipping {key} in Redis: {error}"))).ok()
    }

    fn key(&self, kind: &str, node: NodeId) -> String {
        format!("{}:{kind}:{node}", self.prefix)
    }

    fn write(&self, kind: &str, bytes: Vec<u8>) -> Cmd {
        let mut command = cmd("SET");
        command.arg(self.key(kind, self.node)).arg(bytes).arg("PX").arg(LIFETIME);
        command
    }

    fn prolong(&self, kind: &str) -> Cmd {
        Cmd::pexpire(self.key(kind, self.node), LIFETIME)
    }
}
