//! The limit flags, which are shorthand for a policy of one rule.

use anyhow::Result;
use clap::{Args, Parser, value_parser};

use crate::{
    policy::{Capacity, DEFAULT_RULE, Limit, Policy, Prefix, Rate, Rule},
    problem::Problem,
};

#[derive(Args, Clone, Default, PartialEq)]
pub struct LimitFlags {
    /// What each source may send: 1000pps, 100/min, 10mbit, 5MB/s
    #[arg(long, allow_hyphen_values = true)]
    pub rate: Option<Rate>,
    /// The largest burst, in tokens or bytes (200, 64KiB) [default: derived from the rate]
    #[arg(long, visible_alias = "burst", value_name = "N", allow_hyphen_values = true)]
    capacity: Option<Capacity>,
    /// The tokens that one packet costs [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = cost)]
    cost: Option<u64>,
    /// Never limit this address or prefix; may be repeated
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow: Vec<Prefix>,
    /// Count what would be dropped, and drop nothing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    dry_run: Option<bool>,
    /// IPv4 addresses that share this many bits are one source [default: 32]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(0..=32))]
    ipv4_prefix: Option<u8>,
    /// IPv6 addresses that share this many bits are one source [default: 64]
    #[arg(long, value_name = "BITS", value_parser = value_parser!(u8).range(0..=128))]
    ipv6_prefix: Option<u8>,
}

fn cost(text: &str) -> Result<u64, Problem> {
    text.parse().map_err(|_| {
        Problem::new(
            format!("the cost {text:?} is not a whole number of tokens"),
            "choose a cost of at least 1",
        )
    })
}

impl LimitFlags {
    /// `policy` with whatever these flags name changed.
    pub fn applied_to(&self, mut policy: Policy) -> Result<Policy, Problem> {
        if policy.rules.is_empty()
            && let Some(rate) = &self.rate
        {
            policy
                .rules
                .push(Rule { name: DEFAULT_RULE.into(), limits: vec![Limit::new(rate.clone())] });
        }
        if let Some(limit) = policy.rules.first_mut().and_then(|rule| rule.limits.first_mut()) {
            self.edit(limit);
        }
        for prefix in &self.allow {
            if !policy.allow.contains(prefix) {
                policy.allow.push(*prefix);
            }
        }
        policy.dry_run = self.dry_run.unwrap_or(policy.dry_run);
        policy.ipv4_prefix = self.ipv4_prefix.unwrap_or(policy.ipv4_prefix);
        policy.ipv6_prefix = self.ipv6_prefix.unwrap_or(policy.ipv6_prefix);
        policy.validate().map_err(Problem::usage)?;
        Ok(policy)
    }

    fn edit(&self, limit: &mut Limit) {
        if let Some(rate) = &self.rate {
            // A capacity of 200 packets must not live on as one of 200 bytes.
            if rate.unit != limit.rate.unit {
                (limit.capacity, limit.cost) = (None, None);
            }
            limit.rate = rate.clone();
        }
        limit.capacity = self.capacity.or(limit.capacity);
        limit.cost = self.cost.or(limit.cost);
    }
}

/// `policy` as a line of limit flags changes it.
pub fn policy_from_flags(policy: Policy, flags: &str) -> Result<Policy> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Line {
        #[command(flatten)]
        flags: LimitFlags,
    }
    Ok(Line::try_parse_from(flags.split_whitespace())?.flags.applied_to(policy)?)
}
