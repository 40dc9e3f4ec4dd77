//! Finds out whether a policy's drop rules, or a ban for one rule, cut a guarded peer, by sending it such packets offline.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};
use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep, TcpHeader};
use limiter_common::{
    host::Carrier,
    parse::{Frame, Wire},
};

use super::peers::{GuardedPeer, GuardedPeers, Role};
use crate::{
    offline::Engine,
    policy::{Direction, Policy, Rule},
    problem::Problem,
};

/// A client's own is not known. These are a neighbour's, and those of a distant Unix and Windows.
const TTLS: [u8; 3] = [64, 52, 116];

/// The bytes of options in the SYNs of Windows, Linux and macOS.
const SYN_OPTIONS: [usize; 3] = [12, 20, 24];

/// Later segments have timestamps, or none.
const OPTIONS: [usize; 2] = [0, 12];

/// A keystroke and a full segment.
const PAYLOADS: [usize; 2] = [36, 1400];

const NO_OPERATION: u8 = 1;

/// What `earlier` cuts already was forced if it had to be, and is no reason to refuse again.
pub(super) fn check(policy: &Policy, earlier: &Policy) -> Result<()> {
    // Finding the peers walks every socket of the host, which a new rate should not wait for.
    if !policy.rules.iter().any(is_dropping) || differs_only_in_limits(policy, earlier) {
        return Ok(());
    }
    check_against(&GuardedPeers::find()?, policy, earlier)
}

pub(super) fn differs_only_in_limits(policy: &Policy, earlier: &Policy) -> bool {
    let mut policy = policy.clone();
    policy.overall.clone_from(&earlier.overall);
    for (rule, old) in policy.rules.iter_mut().zip(&earlier.rules) {
        if !rule.limits.is_empty() && !old.limits.is_empty() {
            rule.limits.clone_from(&old.limits);
        }
    }
    policy.rules == earlier.rules && policy.changes_from(earlier).is_empty()
}

pub(super) fn check_against(peers: &GuardedPeers, policy: &Policy, earlier: &Policy) -> Result<()> {
    for way in Direction::WAYS {
        let Some(new) = Rules::of(policy, way, is_dropping) else { continue };
        let old = Rules::of(earlier, way, is_dropping);
        for peer in &peers.0 {
            if let Some(rule) = new.cutting(peer, is_dropping)
                && old.as_ref().is_none_or(|old| old.cutting(peer, is_dropping).is_none())
            {
                let role = peer.role.name();
                let address = peer.remote.ip();
                let to_or_from = if way.is_ingress() { "from" } else { "to" };
                bail!(Problem::new(
                    format!("the rule {rule:?} drops packets {to_or_from} the {role} {address}"),
                    format!(
                        "narrow the rule, put {address} on the allow list, or add --force if you \
                         mean to cut it off"
                    ),
                ));
            }
        }
    }
    Ok(())
}

/// Whether it would be cut off by a ban for this rule.
pub(super) fn depends_on(peer: &GuardedPeer, policy: &Policy, name: &str) -> bool {
    let is_banned = |rule: &Rule| rule.name == name;
    Rules::of(policy, Direction::Ingress, is_banned)
        .is_some_and(|rules| rules.cutting(peer, is_banned).is_some())
}

/// The rules of one direction. The data path reads outgoing packets in a mirror, so those rules
/// can be tried with incoming ones.
struct Rules {
    engine: Engine,
    way: Direction,
}

/// Says which rules drop a guarded peer's packets.
trait Test: Fn(&Rule) -> bool + Copy {}
impl<T: Fn(&Rule) -> bool + Copy> Test for T {}

impl Rules {
    /// Nothing, if none of them drops.
    fn of(policy: &Policy, way: Direction, is_dropping: impl Test) -> Option<Self> {
        if policy.dry_run || !policy.rules.iter().any(is_dropping) {
            return None;
        }
        let mut policy = policy.facing(way).without_denials();
        policy.rules.iter_mut().for_each(|rule| rule.direction = None);
        policy.rules.iter().any(is_dropping).then(|| Self { engine: Engine::new(policy, 1), way })
    }

    /// SSH needs each kind of packet. A gateway forwards whatever becomes of its own, so it counts
    /// as cut off only if none gets through.
    fn cutting(&self, peer: &GuardedPeer, is_dropping: impl Test) -> Option<&str> {
        let mut rules =
            probes(peer, self.way).into_iter().map(|probe| self.dropping(&probe, is_dropping));
        match peer.role {
            Role::SshClient => rules.find_map(|rule| rule),
            Role::Gateway => rules.reduce(|first, next| next.and(first))?,
        }
    }

    fn dropping(&self, probe: &Probe, is_dropping: impl Test) -> Option<&str> {
        let view = self.engine.view();
        let name = view.registry.rules[self.engine.route(0, probe).rule?].id.name()?;
        view.policy.rules.iter().any(|rule| rule.name == name && is_dropping(rule)).then_some(name)
    }
}

fn is_dropping(rule: &Rule) -> bool {
    rule.drops_all() && !rule.dry_run
}

struct Probe {
    frame: Vec<u8>,
    /// The local port, if its connection is established. Otherwise zero.
    socket_port: u16,
}

impl Frame for Probe {
    fn header<T: Wire>(&self, offset: usize) -> Option<T> {
        (&self.frame[..]).header(offset)
    }

    fn length(&self) -> u32 {
        self.frame.len() as u32
    }
}

impl Carrier for Probe {
    fn is_live(&self) -> bool {
        true
    }

    fn socket_port(&self) -> u32 {
        self.socket_port.into()
    }
}

/// A new connection and one in use, as a session that cannot be reopened is as good as lost.
fn probes(&GuardedPeer { role, remote, local }: &GuardedPeer, way: Direction) -> Vec<Probe> {
    let mut probes = Vec::new();
    let mut add = |segment: PacketBuilderStep<TcpHeader>, options, size, is_open| {
        let mut frame = Vec::new();
        let socket_port = if is_open { local.port() } else { 0 };
        let segment = segment.options_raw(&vec![NO_OPERATION; options]);
        let is_built =
            segment.is_ok_and(|builder| builder.write(&mut frame, &vec![0xa5; size]).is_ok());
        probes.extend(is_built.then_some(Probe { frame, socket_port }));
    };
    for ttl in TTLS {
        let segment = || headers(remote, local, ttl).tcp(remote.port(), local.port(), 1, 1000);
        for options in SYN_OPTIONS {
            let opening = if way.is_ingress() { segment().syn() } else { segment().syn().ack(1) };
            add(opening, options, 0, false);
        }
        for options in OPTIONS {
            add(segment().ack(1), options, 0, true);
            PAYLOADS.into_iter().for_each(|size| add(segment().ack(1).psh(), options, size, true));
        }
    }
    if role == Role::Gateway {
        let answer = headers(remote, local, TTLS[0]).udp(53, remote.port());
        let mut frame = Vec::new();
        let is_built = answer.write(&mut frame, &[0xa5; 64]).is_ok();
        probes.extend(is_built.then_some(Probe { frame, socket_port: 0 }));
    }
    probes
}

fn headers(remote: SocketAddr, local: SocketAddr, ttl: u8) -> PacketBuilderStep<IpHeaders> {
    let link = PacketBuilder::ethernet2([0; 6], [0; 6]);
    let in_ipv6 = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    match (remote.ip(), local.ip()) {
        (IpAddr::V4(remote), IpAddr::V4(local)) => link.ipv4(remote.octets(), local.octets(), ttl),
        (remote, local) => link.ipv6(in_ipv6(remote), in_ipv6(local), ttl),
    }
}
