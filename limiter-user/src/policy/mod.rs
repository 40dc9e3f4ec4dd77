//! What the operator asked for, validated.

mod action;
mod changes;
mod direction;
mod export;
mod file;
mod keyword;
mod limit;
mod list;
mod list_line;
mod matching;
mod meter;
mod period;
mod prefix;
mod quantity;
mod rate;
mod rule;
mod syntax;

use std::fmt::Display;

pub use action::Action;
pub use direction::Direction;
pub use file::{PolicyFile, read_text};
pub use limit::{Limit, Per, Scope};
use limiter_common::{classify::MAX_RULES, window::Log};
pub use list::{Entry, List, Listing, Side};
pub use matching::Ports;
pub use meter::{Conformance, Meter};
pub use period::Period;
pub use prefix::Prefix;
pub use quantity::{Capacity, Unit};
pub use rate::Rate;
pub use rule::{Ban, Rule};
use serde::{Deserialize, Serialize};
use serde_with::serde_as;
use syntax::Texts;

use crate::problem::Problem;

/// The name of the one rule that the flags of `attach` stand for.
pub const DEFAULT_RULE: &str = "default";

/// The version of the policy file's format.
const VERSION: u32 = 1;

/// The most memory that the logs of sliding windows may take.
const MAX_WINDOW_BYTES: u64 = 4 << 30;

#[serde_as]
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    version: u32,
    /// Addresses that share this many leading bits are one source.
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
    /// Addresses that share this many are one subnet.
    pub ipv4_subnet: u8,
    pub ipv6_subnet: u8,
    pub dry_run: bool,
    /// The logs that sliding windows have room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_sources: Option<u32>,
    #[serde_as(as = "Texts")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Prefix>,
    #[serde_as(as = "Texts")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny: Vec<Prefix>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow_files: Vec<List>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deny_files: Vec<List>,
    #[serde(rename = "rule", skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            version: VERSION,
            ipv4_prefix: 32,
            ipv6_prefix: 64,
            ipv4_subnet: 24,
            ipv6_subnet: 48,
            dry_run: false,
            window_sources: None,
            allow: Vec::new(),
            deny: Vec::new(),
            allow_files: Vec::new(),
            deny_files: Vec::new(),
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

impl Policy {
    pub fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.rules.iter().flat_map(|rule| &rule.limits)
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
        let windows = self.limits().filter(|limit| limit.meter() == Meter::SlidingWindow);
        windows.map(|limit| limit.rate.count as u32).max()
    }

    /// The IPv4 and IPv6 prefix lengths that share a bucket. A subnet is never finer than a source.
    pub fn prefix_lengths(&self, per: Per) -> [u8; 2] {
        match per {
            Per::Source => [self.ipv4_prefix, self.ipv6_prefix],
            Per::Subnet => {
                [self.ipv4_subnet.min(self.ipv4_prefix), self.ipv6_subnet.min(self.ipv6_prefix)]
            }
            Per::All => [0, 0],
        }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        for (key, length, most) in [
            ("ipv4_prefix", self.ipv4_prefix, 32),
            ("ipv6_prefix", self.ipv6_prefix, 128),
            ("ipv4_subnet", self.ipv4_subnet, 32),
            ("ipv6_subnet", self.ipv6_subnet, 128),
        ] {
            if length > most {
                let problem = Problem::new(
                    format!("/{length} is longer than the address"),
                    format!("choose at most {most}"),
                );
                return Err(Invalid::at(key, problem));
            }
        }
        for (index, rule) in self.rules.iter().enumerate() {
            let problem = if self.rules[..=index].iter().map(Rule::ways).sum::<usize>() > MAX_RULES
            {
                Problem::new(
                    format!(
                        "a policy has at most {MAX_RULES} rules, and one in both directions counts twice"
                    ),
                    "merge some: a rule takes lists of ports and prefixes",
                )
            } else if self.rules[..index].iter().any(|earlier| earlier.name == rule.name) {
                Problem::new(
                    format!("two rules are named {:?}", rule.name),
                    "rename one: a name identifies a rule's buckets and counters",
                )
            } else {
                rule.validate().map_err(|invalid| invalid.within("rule", index))?;
                continue;
            };
            return Err(Invalid::at("name", problem).within("rule", index));
        }
        let most = MAX_WINDOW_BYTES / bytes_per_log(self.longest_window().unwrap_or(0));
        if self.window_sources.is_some_and(|sources| !(1..=most).contains(&sources.into())) {
            let problem = Problem::new(
                format!(
                    "sliding windows need room for a source, in at most {} GiB",
                    MAX_WINDOW_BYTES >> 30
                ),
                format!("choose from 1 to {most} window sources"),
            );
            return Err(Invalid::at("window_sources", problem));
        }
        Ok(())
    }
}

pub fn bytes_per_log(length: u32) -> u64 {
    (size_of::<Log>() + length as usize * size_of::<u64>()) as u64
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: &[impl Display], separator: &str) -> String {
    const SHOWN: usize = 5;
    let shown =
        items.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(separator);
    match items.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown}{separator}{more} more"),
    }
}
