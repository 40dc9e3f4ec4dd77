//! Gives a new table of connections those that are open already.

mod conntrack;
mod sockets;

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use foldhash::HashSet;
use limiter_common::{
    connections::{
        Room,
        clients::Client,
        entry::{Event, FORWARDED, Phase},
        table,
    },
    layout::key::{Address, HashSecret},
    parse::{connection::Ends, ip::UDP},
};

use super::State;
use crate::{
    kernel::bpf::{clock, connections::Connections},
    policy::Prefix,
    problem::Problem,
};

/// Long enough to hear from a game's players, and for a transfer to draw an ACK.
const WARM_UP: Duration = Duration::from_millis(200);

/// If the command is killed, the warm-up ends after this long.
const LONGEST_WARM_UP: Duration = Duration::from_secs(5);

/// A server that goes on sending to a silent client does so at least this often.
const CLIENTS_HEARD_WITHIN: Duration = Duration::from_secs(60);

/// A connection, with the addresses that it has on the wire.
#[derive(Clone, Copy)]
struct Found {
    room: Room,
    phase: Phase,
    protocol: u8,
    remote: SocketAddr,
    local: SocketAddr,
    is_forwarded: bool,
}

pub(super) struct WarmUp {
    connections: Connections,
    secret: HashSecret,
}

impl WarmUp {
    /// Before the policy takes over.
    pub fn prepare(state: &State) -> Result<Option<Self>> {
        let Some(connections) = state.connections()? else { return Ok(None) };
        let warm_up = Self { connections, secret: state.manifest.environment.secret };
        warm_up.add_open_connections().map_err(|error| {
            Problem::new(
                format!("cannot list the open connections, which would be cut off: {error:#}"),
                "run limiter where /proc is mounted and netlink sockets are allowed",
            )
        })?;
        Ok(Some(warm_up))
    }

    /// As it takes over.
    pub fn begin(&self) {
        let after = |time: Duration| clock::now() + time.as_nanos() as u64;
        self.connections.state().warms_up_until.set(after(LONGEST_WARM_UP));
        self.connections.state().misses_clients_until.set(after(CLIENTS_HEARD_WITHIN));
    }

    pub fn finish(self) {
        std::thread::sleep(WARM_UP);
        self.connections.state().warms_up_until.set(0);
        // For those that were opened meanwhile. The policy is in force, whether or not this works.
        let _ = self.add_open_connections();
    }

    fn add_open_connections(&self) -> Result<()> {
        // Conntrack knows which end opened a connection, where a socket only suggests it.
        let mut accepted = HashSet::default();
        conntrack::each(|found| {
            accepted.extend((found.room == Room::Accepted).then(|| self.hash_of(&found)));
            self.add(&found);
        })?;
        sockets::each(|found| match accepted.contains(&self.hash_of(&found)) {
            true => self.add(&Found { room: Room::Accepted, ..found }),
            false => self.add(&found),
        })
    }

    fn add(&self, found: &Found) {
        let maps = &self.connections;
        let hash = self.hash_of(found);
        let now = clock::now();
        let port = found.local.port().into();
        if found.room == Room::Opened {
            maps.state().note_opening_from(port);
        } else if found.protocol == UDP {
            let source = address_of(Prefix::from(found.remote.ip()).translated().address());
            Client::new(source, self.secret[0]).note(maps, port, now);
            // It counts as established only if a connected socket answers it.
            if found.phase == Phase::Unconfirmed {
                return;
            }
        }
        if !table::update(maps, found.room, hash, Event::Nothing, now) {
            let hash = if found.is_forwarded { hash | FORWARDED } else { hash };
            table::add(maps, found.room, hash, found.phase, now);
        }
    }

    fn hash_of(&self, found: &Found) -> u64 {
        let ends = Ends {
            remote: address_of(found.remote.ip()),
            local: address_of(found.local.ip()),
            remote_port: found.remote.port(),
            local_port: found.local.port(),
            protocol: found.protocol,
            is_ipv6: found.remote.is_ipv6(),
        };
        ends.hash(&self.secret)
    }
}

fn address_of(address: IpAddr) -> Address {
    Prefix::from(address).first().into()
}
