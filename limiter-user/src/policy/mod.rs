//! What the operator asked for, validated.

mod action;
mod changes;
mod check;
mod condition;
mod coverage;
mod customer;
mod customers;
mod direction;
mod draft;
pub mod edit;
mod export;
mod facing;
mod file;
mod framing;
mod keyword;
mod limit;
pub mod lints;
mod list;
mod matching;
mod meter;
mod network;
mod per;
mod period;
mod prefix_set;
mod provenance;
mod quantity;
mod rate;
mod resolve;
mod rule;
mod stale_lists;
pub mod stored;
mod syntax;
pub mod written;

use std::path::PathBuf;

pub use action::Action;
pub use condition::{Payload, Ports, Protocol, TcpFlags};
use customer::CustomersFile;
pub use customer::{Customer, CustomerChanges};
pub use customers::{Customers, UNLISTED};
pub use direction::Direction;
pub use draft::Draft;
pub use file::{Leniency, PolicyFile};
use framing::Cells;
pub use limit::Limit;
use limiter_common::layout::{
    key::{Address, Family},
    log::Log,
};
use list::Lists;
pub use list::{Guarded, List, Listing, Side, Stale};
pub use matching::End;
pub use meter::{Conformance, Meter, MeterKind, Quota};
pub use network::{Network, Node};
pub use per::{Per, Scope, Share};
pub use period::Period;
pub use prefix_set::PrefixSet;
pub use provenance::{Provenance, StandIn};
pub use quantity::{Capacity, Unit};
pub use rate::Rate;
pub use rule::{Ban, BanCovers, Rule};
use serde::{Deserialize, Serialize};
use serde_with::serde_as;
use syntax::Texts;

pub use crate::lists::Prefix;
use crate::problem::Problem;

/// The name of the one rule that the flags of `attach` stand for.
pub const DEFAULT_RULE: &str = "default";

/// The size of a download's packets on Ethernet.
pub(crate) const FULL_PACKET: u64 = 1500;

/// The version of the policy file's format.
const VERSION: u32 = 1;

/// Checked, unless its limits `L` are still as written, which makes it a [`Draft`].
#[serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy<L = Limit> {
    version: u32,
    /// Addresses that share this many leading bits are one source.
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
    /// Addresses that share this many are one subnet.
    pub ipv4_subnet: u8,
    pub ipv6_subnet: u8,
    pub dry_run: bool,
    /// What answers this host's own connections passes ahead of deny lists and rules.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_replies: bool,
    /// The logs that sliding windows have room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_sources: Option<u32>,
    #[serde_as(as = "Texts")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Prefix>,
    #[serde_as(as = "Texts")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Prefix>,
    #[serde_as(as = "Lists")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_files: Vec<List>,
    #[serde_as(as = "Lists")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny_files: Vec<List>,
    /// Peers whose GRE and IP-in-IP packets are judged by what is inside them.
    #[serde_as(as = "Texts")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tunnels: Vec<Prefix>,
    #[serde_as(as = "Option<CustomersFile>")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customers: Option<List>,
    /// The file of the nodes that they are under. It is read with theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<PathBuf>,
    /// What the link adds to each IP packet.
    #[serde(skip_serializing_if = "Option::is_none")]
    overhead: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mpu: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cells: Option<Cells>,
    /// These hold over all rules together, and over what matches none.
    #[serde(rename = "limit", skip_serializing_if = "Vec::is_empty")]
    pub overall: Vec<L>,
    #[serde(rename = "rule", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule<L>>,
}

impl<L> Default for Policy<L> {
    fn default() -> Self {
        Self {
            version: VERSION,
            ipv4_prefix: 32,
            ipv6_prefix: 64,
            ipv4_subnet: 24,
            ipv6_subnet: 48,
            dry_run: false,
            allow_replies: false,
            window_sources: None,
            allow: Vec::new(),
            deny: Vec::new(),
            allow_files: Vec::new(),
            deny_files: Vec::new(),
            tunnels: Vec::new(),
            customers: None,
            network: None,
            overhead: None,
            mpu: None,
            cells: None,
            overall: Vec::new(),
            rules: Vec::new(),
        }
    }
}

/// A problem, and the keys and positions that lead to it.
#[derive(Debug)]
pub struct Invalid {
    tables: Vec<(&'static str, usize)>,
    key: &'static str,
    pub problem: Problem,
}

impl Invalid {
    fn at(key: &'static str, problem: Problem) -> Self {
        Self { tables: Vec::new(), key, problem }
    }

    fn within(mut self, array: &'static str, index: usize) -> Self {
        self.tables.insert(0, (array, index));
        self
    }
}

impl<L> Policy<L> {
    fn with_limits<M>(self, overall: Vec<M>, rules: Vec<Rule<M>>) -> Policy<M> {
        Policy {
            version: self.version,
            ipv4_prefix: self.ipv4_prefix,
            ipv6_prefix: self.ipv6_prefix,
            ipv4_subnet: self.ipv4_subnet,
            ipv6_subnet: self.ipv6_subnet,
            dry_run: self.dry_run,
            allow_replies: self.allow_replies,
            window_sources: self.window_sources,
            allow: self.allow,
            deny: self.deny,
            allow_files: self.allow_files,
            deny_files: self.deny_files,
            tunnels: self.tunnels,
            customers: self.customers,
            network: self.network,
            overhead: self.overhead,
            mpu: self.mpu,
            cells: self.cells,
            overall,
            rules,
        }
    }
}

impl Policy {
    pub fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.rules.iter().flat_map(|rule| &rule.limits).chain(&self.overall)
    }

    /// The limits at the top that a rule's packets meet. Those of a dry rule meet them later.
    pub fn limits_over(&self, rule: &Rule) -> &[Limit] {
        if rule.drops_all() || rule.dry_run { &[] } else { &self.overall }
    }

    /// The same, with no dry run anywhere.
    pub fn enforcing(mut self) -> Self {
        self.dry_run = false;
        self.rules.iter_mut().for_each(|rule| rule.dry_run = false);
        self
    }

    pub fn bans_automatically(&self) -> bool {
        self.rules.iter().any(|rule| rule.ban.is_some())
    }

    /// The most packets in any sliding window, if there is one.
    pub fn longest_window(&self) -> Option<u32> {
        let counts = self.limits().filter_map(|limit| match limit.meter {
            Meter::SlidingWindow { count, .. } => Some(count as u32),
            _ => None,
        });
        counts.max()
    }

    /// The source that an address belongs to. A MAC address is none.
    pub fn source_of(&self, family: Family, address: Address) -> Option<Prefix> {
        let [ipv4, ipv6, link_local] = self.key_lengths(Per::Source);
        let length = match family {
            Family::Ipv6 if address.is_link_local() => link_local,
            Family::Ipv6 => ipv6,
            _ => ipv4,
        };
        Prefix::from_key(family, address, length)
    }

    /// [`Self::prefix_lengths`], and that of link-local IPv6. All neighbours share one /64 there, so
    /// each address is a source, unless sources are even wider than that range.
    pub fn key_lengths(&self, per: Per) -> [u8; 3] {
        const LINK_LOCAL: u8 = 10;
        let [ipv4, ipv6] = self.prefix_lengths(per);
        [ipv4, ipv6, if per.is_own() && ipv6 >= LINK_LOCAL { 128 } else { ipv6 }]
    }

    /// The IPv4 and IPv6 prefix lengths that share a bucket. A subnet is never finer than a source.
    pub fn prefix_lengths(&self, per: Per) -> [u8; 2] {
        match per {
            Per::Source | Per::Customer => [self.ipv4_prefix, self.ipv6_prefix],
            Per::Subnet => {
                [self.ipv4_subnet.min(self.ipv4_prefix), self.ipv6_subnet.min(self.ipv6_prefix)]
            }
            Per::Flow => [128, 128],
            Per::Destination => [32, 128],
            Per::All => [0, 0],
        }
    }
}

pub fn bytes_per_log(length: u32) -> u64 {
    (size_of::<Log>() + length as usize * size_of::<u64>()) as u64
}
