//! What the policy in force does with one address, and why.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;

use super::{BanReport, BucketStatus};
use crate::{
    kernel::State,
    plan::RuleId,
    policy::{Direction, Listing, Prefix, Rule, Side},
};

/// Under a limit in bytes, the wait is given for a packet of this size.
pub const FULL_PACKET: u32 = 1500;

pub enum Explanation<'a> {
    Listed(Listing<'a>),
    Banned(BanReport),
    /// Every rule that its packets can reach, in order.
    Rules(Vec<RuleStatus<'a>>),
}

pub struct RuleStatus<'a> {
    pub rule: &'a Rule,
    pub direction: Direction,
    pub buckets: Vec<BucketStatus>,
}

impl RuleStatus<'_> {
    /// The share of its emptiest bucket that is left.
    pub fn fullness(&self) -> f64 {
        self.buckets
            .iter()
            .map(|bucket| bucket.balance / bucket.quota.capacity as f64)
            .fold(1.0, f64::min)
    }

    pub fn wait(&self) -> Duration {
        self.buckets.iter().map(|bucket| bucket.wait).max().unwrap_or_default()
    }
}

impl<'a> Explanation<'a> {
    pub fn of(state: &'a State, address: IpAddr, now: u64) -> Result<Self> {
        let (policy, source) = (state.policy(), Prefix::from(address));
        if let Some(listing) =
            [Side::Allow, Side::Deny].into_iter().find_map(|side| policy.listing_of(side, source))
        {
            return Ok(Self::Listed(listing));
        }
        let bans =
            BanReport::all(state, now)?.into_iter().filter(|ban| ban.source.contains(source));
        if let Some(longest) = bans.max_by_key(|ban| ban.time_left().unwrap_or(Duration::MAX)) {
            return Ok(Self::Banned(longest));
        }
        let mut statuses = Vec::new();
        for direction in Direction::WAYS {
            let rules =
                policy.rules.iter().filter_map(|rule| Some((rule, rule.facing(direction)?)));
            for (rule, facing) in rules.filter(|(_, facing)| facing.matches_source(source)) {
                let buckets = state.view().buckets(
                    &RuleId::named(direction, &rule.name),
                    address,
                    FULL_PACKET,
                    now,
                );
                statuses.push(RuleStatus { rule, direction, buckets });
                if !facing.looks_past_the_source() {
                    break;
                }
            }
        }
        Ok(Self::Rules(statuses))
    }
}
