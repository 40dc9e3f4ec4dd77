//! The keys in Redis. Every command names one key, so Redis Cluster can shard them.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::Result;
use redis::{
    Client, Cmd, Connection, ConnectionInfo, IntoConnectionInfo, Value,
    cluster::{ClusterClient, ClusterConnection, cluster_pipe},
    cmd, from_redis_value,
};

use super::batch::{BanRecord, Batch, FORMAT, NodeId};
use crate::problem::Problem;

const TIMEOUT: Duration = Duration::from_millis(500);

/// Every key expires this many milliseconds after it was last written.
const LIFETIME: u64 = 5000;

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

/// Where Redis is. It is shown without its password.
#[derive(Clone)]
pub struct Server(ConnectionInfo);

impl FromStr for Server {
    type Err = Problem;

    fn from_str(url: &str) -> Result<Self, Problem> {
        // Neither the URL nor the parser's words are repeated, as either may hold the password.
        url.into_connection_info().map(Self).map_err(|_| {
            let remedy = "write redis://:PASSWORD@HOST:PORT, rediss:// for TLS, or unix:///PATH?pass=PASSWORD, \
                          with any punctuation in the password percent-encoded";
            Problem::new("the URL of Redis is not valid", remedy).usage()
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.addr().to_string().escape_debug().fmt(f)
    }
}

enum Link {
    Single(Box<Connection>),
    Sharded(Box<ClusterConnection>),
}

pub struct Store {
    link: Link,
    prefix: String,
    node: NodeId,
    /// As of the last exchange.
    peers: Vec<NodeId>,
    departed: Vec<NodeId>,
    /// False until this node's ban records are written, and again if Redis loses them.
    pub has_ban_records: bool,
}

impl Store {
    pub fn connect(server: &Server, name: &ClusterName, node: NodeId) -> Result<Self> {
        let mut single =
            Client::open(server.0.clone())?.get_connection_with_timeout(TIMEOUT * 4)?;
        single.set_read_timeout(Some(TIMEOUT))?;
        single.set_write_timeout(Some(TIMEOUT))?;
        // A user who may not ask is taken to be on a single server.
        let link = match cmd("CLUSTER").arg("INFO").exec(&mut single) {
            Ok(()) => {
                let client = ClusterClient::builder([server.0.clone()])
                    .connection_timeout(TIMEOUT)
                    .response_timeout(TIMEOUT);
                Link::Sharded(
                    client
                        .retries(2)
                        .max_retry_wait(50)
                        .min_retry_wait(10)
                        .build()?
                        .get_connection()?
                        .into(),
                )
            }
            Err(error) if error.is_io_error() => return Err(error.into()),
            Err(_) => Link::Single(single.into()),
        };
        let prefix = format!("limiter:{FORMAT}:{}", name.0);
        Ok(Self {
            link,
            prefix,
            node,
            peers: Vec::new(),
            departed: Vec::new(),
            has_ban_records: false,
        })
    }

    /// Publishes a batch and reads everybody else's, in one round trip.
    pub fn exchange(&mut self, batch: &Batch) -> Result<Vec<(NodeId, Batch)>> {
        let nodes = format!("{}:nodes", self.prefix);
        let mut commands = vec![
            self.write("batch", postcard::to_stdvec(batch)?),
            Cmd::sadd(&nodes, self.node),
            Cmd::pexpire(&nodes, LIFETIME as i64),
        ];
        commands.extend(self.departed.drain(..).map(|node| Cmd::srem(&nodes, node)));
        let ignored = commands.len();
        commands.extend([
            Cmd::pexpire(self.key("bans", self.node), LIFETIME as i64),
            Cmd::smembers(&nodes),
        ]);
        commands.extend(self.peers.iter().map(|peer| Cmd::get(self.key("batch", *peer))));

        let mut replies = self.run(commands)?.into_iter().skip(ignored);
        let mut next = || replies.next().unwrap_or(Value::Nil);
        self.has_ban_records &= from_redis_value::<bool>(next())?;
        let members: Vec<String> = from_redis_value(next())?;
        let mut batches = Vec::new();
        for peer in &self.peers {
            match from_redis_value::<Option<Vec<u8>>>(next())? {
                Some(bytes) => {
                    batches.extend(postcard::from_bytes(&bytes).ok().map(|batch| (*peer, batch)))
                }
                None => self.departed.push(*peer),
            }
        }
        let others = members
            .iter()
            .filter_map(|member| member.parse().ok())
            .filter(|node| *node != self.node);
        self.peers = others.take(MOST_NODES).collect();
        Ok(batches)
    }

    pub fn publish_ban_records(&mut self, records: &[BanRecord]) -> Result<()> {
        self.run(vec![self.write("bans", postcard::to_stdvec(records)?)])?;
        self.has_ban_records = true;
        Ok(())
    }

    pub fn ban_records_of(&mut self, peer: NodeId) -> Result<Option<Vec<BanRecord>>> {
        let reply = self.run(vec![Cmd::get(self.key("bans", peer))])?.pop().unwrap_or(Value::Nil);
        Ok(from_redis_value::<Option<Vec<u8>>>(reply)?
            .and_then(|bytes| postcard::from_bytes(&bytes).ok()))
    }

    fn key(&self, kind: &str, node: NodeId) -> String {
        format!("{}:{kind}:{node}", self.prefix)
    }

    fn write(&self, kind: &str, bytes: Vec<u8>) -> Cmd {
        cmd("SET").arg(self.key(kind, self.node)).arg(bytes).arg("PX").arg(LIFETIME).clone()
    }

    fn run(&mut self, commands: Vec<Cmd>) -> Result<Vec<Value>> {
        Ok(match &mut self.link {
            Link::Single(connection) => {
                let mut pipeline = redis::pipe();
                commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
                pipeline.query(connection.as_mut())?
            }
            Link::Sharded(connection) => {
                let mut pipeline = cluster_pipe();
                commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
                pipeline.query(connection)?
            }
        })
    }
}
