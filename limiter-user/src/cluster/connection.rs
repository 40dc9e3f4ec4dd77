//! The way to Redis, found again after any fault.

use std::{collections::VecDeque, fmt, str::FromStr, time::Duration};

use anyhow::{Result, anyhow};
use redis::{
    Client, Cmd, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisResult, Value,
    cluster::{ClusterClient, ClusterConnection, cluster_pipe},
    cmd, from_redis_value_ref,
};

use crate::problem::Problem;

const CONNECTING: Duration = Duration::from_secs(2);

/// Where Redis is: one URL, or one on each line. It is shown without its password.
#[derive(Clone)]
pub struct Server(Vec<ConnectionInfo>);

impl FromStr for Server {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let urls = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let parsed: RedisResult<Vec<_>> =
            urls.map(IntoConnectionInfo::into_connection_info).collect();
        // Neither the URL nor the parser's words are repeated, as either may hold the password.
        parsed.ok().filter(|nodes| !nodes.is_empty()).map(Self).ok_or_else(|| {
            let remedy = "write redis://:PASSWORD@HOST:PORT, rediss:// for TLS, or unix:///PATH?pass=PASSWORD, \
                          with any punctuation in the password percent-encoded";
            Problem::new("the URL of Redis is not valid", remedy).usage()
        })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0[0].addr().to_string().escape_debug().fmt(f)
    }
}

enum Link {
    Single(Box<redis::Connection>),
    Sharded(Box<ClusterConnection>),
}

pub struct Connection {
    server: Server,
    timeout: Duration,
    /// Those that were configured, and the other nodes of their Redis Cluster. The next to try is first.
    nodes: VecDeque<ConnectionInfo>,
    link: Option<Link>,
}

impl Connection {
    pub fn new(server: Server, timeout: Duration) -> Self {
        Self { nodes: server.0.clone().into(), server, timeout, link: None }
    }

    /// In one round trip. A command whose key has the wrong type fails no other, and gives only `OK`.
    pub fn run(&mut self, commands: Vec<Cmd>) -> Result<Vec<Value>> {
        self.try_run(commands).map_err(|error| {
            self.link = None;
            self.nodes.rotate_left(1);
            anyhow!("cannot use Redis at {}: {error}", self.server)
        })
    }

    fn try_run(&mut self, commands: Vec<Cmd>) -> RedisResult<Vec<Value>> {
        let link = self.link.take().map_or_else(|| self.connect(), Ok)?;
        let replies: Vec<RedisResult<Value>> = match self.link.insert(link) {
            Link::Single(connection) => {
                let mut pipeline = redis::pipe();
                commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
                pipeline.ignore_errors().query(connection.as_mut())?
            }
            Link::Sharded(connection) => {
                let mut pipeline = cluster_pipe();
                commands.iter().for_each(|command| _ = pipeline.add_command(command.clone()));
                match pipeline.query(connection) {
                    Err(error) if error.is_io_error() => return Err(error),
                    // This pipeline gives no reply once one command has failed, and each can be repeated.
                    Err(_) => {
                        return commands
                            .iter()
                            .map(|command| forgiven(command.query(connection)))
                            .collect();
                    }
                    Ok(replies) => replies,
                }
            }
        };
        replies.into_iter().map(forgiven).collect()
    }

    fn connect(&mut self) -> RedisResult<Link> {
        let node = self.nodes[0].clone();
        let mut single = Client::open(node.clone())?.get_connection_with_timeout(CONNECTING)?;
        single.set_read_timeout(Some(self.timeout))?;
        single.set_write_timeout(Some(self.timeout))?;
        match cmd("CLUSTER").arg("SLOTS").query::<Vec<Vec<Value>>>(&mut single) {
            Ok(slots) => self.learn(&node, &slots),
            Err(error) if error.is_io_error() => return Err(error),
            // A user who may not ask is taken to be on a single server.
            Err(_) => return Ok(Link::Single(single.into())),
        }
        let client = ClusterClient::builder([node])
            .connection_timeout(self.timeout.min(CONNECTING))
            .response_timeout(self.timeout)
            .retries(2)
            .max_retry_wait(50)
            .min_retry_wait(10);
        Ok(Link::Sharded(client.build()?.get_connection()?.into()))
    }

    /// Each range of slots has its two ends, and then the host and port of each node that holds it.
    fn learn(&mut self, asked: &ConnectionInfo, slots: &[Vec<Value>]) {
        let holders = slots.iter().flat_map(|range| range.iter().skip(2)).filter_map(|holder| {
            let [host, port, ..] = holder.as_sequence()? else { return None };
            let (host, port): (String, _) =
                (from_redis_value_ref(host).ok()?, from_redis_value_ref(port).ok()?);
            let mut address = asked.addr().clone();
            let (ConnectionAddr::Tcp(its_host, its_port)
            | ConnectionAddr::TcpTls { host: its_host, port: its_port, .. }) = &mut address
            else {
                return None;
            };
            // No host means the one that was asked.
            if !host.is_empty() {
                *its_host = host;
            }
            *its_port = port;
            Some(asked.clone().set_addr(address))
        });
        self.nodes = [asked.clone()].into();
        for node in holders.chain(self.server.0.iter().cloned()) {
            if self.nodes.iter().all(|known| known.addr() != node.addr()) {
                self.nodes.push_back(node);
            }
        }
    }
}

fn forgiven(reply: RedisResult<Value>) -> RedisResult<Value> {
    match reply {
        Err(error) if error.code() == Some("WRONGTYPE") => Ok(Value::Okay),
        other => other,
    }
}
