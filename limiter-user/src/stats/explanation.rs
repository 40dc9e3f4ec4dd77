//! What the policy in force does with one address, and why.

use std::{cmp::Reverse, net::IpAddr, sync::LazyLock, time::Duration};

use anyhow::Result;

use super::{BanReport, BucketStatus, Flood};
use crate::{
    attachment::State,
    bans::{Ban, Uptime},
    plan::{NO_RULE, RuleId, RuleKind},
    policy::{Direction, Limit, Listing, Per, Prefix, Rule, Side},
};

/// Under a limit in bytes, the wait is given for a packet of this size.
pub const FULL_PACKET: u32 = 1500;

/// Stands for the traffic that matches no rule, where limits at the top of the policy hold it.
static THE_REST: LazyLock<Rule> =
    LazyLock::new(|| Rule { name: NO_RULE.into(), ..Rule::default() });

pub enum Explanation<'a> {
    Listed(Listing<'a>),
    Banned(BanReport),
    /// Bans of one rule or one TTL, longest first, and the rules that its other packets can reach.
    PartlyBanned(Vec<BanReport>, Vec<RuleStatus<'a>>),
    /// Every rule that its packets can reach, in order.
    Rules(Vec<RuleStatus<'a>>),
}

pub struct RuleStatus<'a> {
    pub rule: &'a Rule,
    pub direction: Direction,
    /// Its own, and those at the top of the policy.
    pub limits: Vec<&'a Limit>,
    pub buckets: Vec<BucketStatus>,
}

impl RuleStatus<'_> {
    /// The emptiest bucket that the source has to itself.
    pub fn own_bucket(&self) -> Option<&BucketStatus> {
        let own = self.buckets.iter().filter(|bucket| bucket.per.is_own());
        own.min_by(|a, b| a.fullness().total_cmp(&b.fullness()))
    }

    /// The shared bucket that is overrun, with the flood on it if there is one.
    pub fn drained<'a>(&self, floods: &'a [Flood]) -> Option<(&BucketStatus, Option<&'a Flood>)> {
        let id = RuleId::named(self.direction, &self.rule.name);
        let shared = self.buckets.iter().filter(|bucket| bucket.per.is_shared());
        shared
            .map(|bucket| (bucket, floods.iter().find(|flood| flood.drains(&id, bucket.per))))
            // Floors keep an overrun bucket up to 3/8 full. A fuller one is not the flood's: it is
            // another limit's, or another subnet's.
            .filter(|(bucket, flood)| {
                !bucket.wait.is_zero() || (flood.is_some() && bucket.fullness() < 0.5)
            })
            .min_by(|(a, _), (b, _)| a.fullness().total_cmp(&b.fullness()))
    }

    pub fn wait(&self) -> Duration {
        self.buckets.iter().map(|bucket| bucket.wait).max().unwrap_or_default()
    }
}

impl<'a> Explanation<'a> {
    pub fn of(state: &'a State, address: IpAddr, now: u64) -> Result<Self> {
        let policy = state.policy();
        let source = Prefix::from(address);
        if let Some(listing) =
            [Side::Allow, Side::Deny].into_iter().find_map(|side| policy.listing_of(side, source))
        {
            return Ok(Self::Listed(listing));
        }
        let (bans, _) = bans_of(state, source, now)?;
        let is_partial = |ban: &Ban| ban.covers.rule().is_some() || ban.ttl.is_some();
        let (mut partial, whole): (Vec<_>, Vec<_>) = bans.into_iter().partition(is_partial);
        let whole = BanReport::by_prefix(&whole, Uptime(now)).into_iter();
        if let Some(longest) = whole.max_by_key(|ban| ban.time_left().unwrap_or(Duration::MAX)) {
            return Ok(Self::Banned(longest));
        }
        let mut rules = Self::rules(state, address, now)?;
        if partial.is_empty() {
            return Ok(Self::Rules(rules));
        }
        let closed =
            partial.iter().filter(|ban| ban.ttl.is_none()).filter_map(|ban| ban.covers.rule());
        let closed: Vec<_> = closed.map(|name| name.as_str()).collect();
        rules.retain(|status| {
            !status.direction.is_ingress() || !closed.contains(&status.rule.name.as_str())
        });
        partial.sort_by_key(|ban| Reverse(ban.end));
        let reports = partial.iter().map(|ban| BanReport::of(ban, Uptime(now)));
        Ok(Self::PartlyBanned(reports.collect(), rules))
    }

    /// Those that its packets can reach.
    pub fn reached_rules(&self) -> &[RuleStatus<'a>] {
        match self {
            Self::Listed(_) | Self::Banned(_) => &[],
            Self::PartlyBanned(_, rules) | Self::Rules(rules) => rules,
        }
    }

    /// Those that are for a rule which the policy does not enforce.
    pub fn idle_bans(state: &State, address: IpAddr, now: u64) -> Result<Vec<BanReport>> {
        let (_, idle) = bans_of(state, address.into(), now)?;
        Ok(idle.iter().map(|ban| BanReport::of(ban, Uptime(now))).collect())
    }

    pub fn rules(state: &'a State, address: IpAddr, now: u64) -> Result<Vec<RuleStatus<'a>>> {
        let policy = state.policy();
        let source = Prefix::from(address);
        let customer = policy.customer_of(source);
        let accounts = policy.customers.as_ref().map(|_| state.accounts()).transpose()?;
        // That of the unlisted comes after the customers'.
        let position =
            customer.map_or_else(|| policy.each_customer().count(), |customer| customer.index);
        let mut statuses = Vec::new();
        for direction in Direction::WAYS {
            let status = |rule: &'a Rule, id: &RuleId| {
                let mut buckets = state.view().buckets(id, address, FULL_PACKET, now);
                let limits: Vec<_> = rule.limits.iter().chain(policy.limits_over(rule)).collect();
                if let Some((accounts, numbers)) = &accounts
                    && let Some(account) =
                        numbers.get(position).and_then(|number| accounts.of(*number, direction))
                    && let Some(limit) = limits.iter().find(|limit| limit.per == Per::Customer)
                    && let Some(bucket) =
                        buckets.iter_mut().find(|bucket| bucket.per == Per::Customer)
                {
                    let rate = customer.map_or(&limit.rate, |customer| customer.rate(direction));
                    let stored = account.bucket(rule.dry_run);
                    *bucket = BucketStatus::of_account(stored, limit, rate, FULL_PACKET, now);
                }
                RuleStatus { rule, direction, limits, buckets }
            };
            let mut has_rest = true;
            for rule in &policy.rules {
                if has_rest
                    && rule.facing(direction).is_some_and(|facing| facing.matches_source(source))
                {
                    statuses.push(status(rule, &RuleId::named(direction, &rule.name)));
                    has_rest = rule.dry_run
                        || rule
                            .facing(direction)
                            .is_some_and(|facing| facing.looks_past_the_source());
                }
            }
            let unmatched = RuleId { direction, kind: RuleKind::Unmatched };
            if has_rest && state.view().registry.rule(&unmatched).is_some() {
                statuses.push(status(&THE_REST, &unmatched));
            }
        }
        Ok(statuses)
    }
}

/// Those that drop something, and the others.
fn bans_of(state: &State, source: Prefix, now: u64) -> Result<(Vec<Ban>, Vec<Ban>)> {
    let forms = [source, source.translated()].into_iter().collect();
    let bans = state.bans()?.overlapping(&forms, Uptime(now))?.into_iter();
    let has_rule = |name: &str| state.policy().deciding_rules().any(|rule| rule.name == name);
    Ok(bans.partition(|ban| ban.covers.rule().is_none_or(|name| has_rule(name.as_str()))))
}
