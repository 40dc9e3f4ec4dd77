//! What a customer gets at the moment, and which level of the tree holds it to that.

use std::time::{Duration, Instant};

use anyhow::Result;
use limiter_common::layout::counters::Reason;
use serde::Serialize;

use super::RuleStatus;
use crate::{
    attachment::State,
    counters::Counts,
    policy::{Customer, Direction, Per, Policy},
};

#[derive(Serialize)]
pub struct Service {
    pub down: Way,
    pub up: Way,
}

#[derive(Serialize)]
pub struct Way {
    pub bits_per_second: f64,
    /// The mean, over all packets that passed.
    pub wait_seconds: f64,
    /// Of its packets, from 0 to 1.
    pub loss: f64,
    /// Nothing, unless some packet waited or was dropped by a limit.
    pub held_by: Option<Level>,
}

#[derive(Serialize)]
#[serde(tag = "level", rename_all = "snake_case")]
pub enum Level {
    Suspension,
    Plan { rate: String },
    Node { name: String, rate: String },
    Limit { per: Per, rate: String },
}

/// One direction of an account.
#[derive(Clone, Copy, Default)]
struct Reading {
    counts: Counts,
    waited: Duration,
    held_by: u64,
}

/// A look at a customer's accounts, to compare with a later one.
pub struct Observation<'a> {
    state: &'a State,
    customer: Customer<'a>,
    readings: [Reading; 2],
    at: Instant,
}

impl<'a> Observation<'a> {
    pub fn begin(state: &'a State, customer: Customer<'a>) -> Result<Self> {
        let (accounts, numbers) = state.accounts()?;
        let readings = Direction::WAYS.map(|way| {
            let reading = accounts.of(numbers[customer.index], way).map(|account| Reading {
                counts: account.into(),
                waited: Duration::from_micros(account.waited_microseconds.get()),
                held_by: account.held_by.get(),
            });
            reading.unwrap_or_default()
        });
        Ok(Self { state, customer, readings, at: Instant::now() })
    }

    /// `rules` are those that its packets reach, each way.
    pub fn end(self, rules: &[RuleStatus]) -> Result<Service> {
        let later = Self::begin(self.state, self.customer)?;
        let [up, down] = [0, 1].map(|index| {
            let before = self.readings[index];
            let after = later.readings[index];
            let Counts { passed, dropped } = after.counts.since(before.counts);
            let waited = after.waited.saturating_sub(before.waited);
            let is_held = dropped.packets != 0 || !waited.is_zero() || self.customer.is_suspended();
            let way = Direction::WAYS[index];
            let level = || level(self.state.policy(), self.customer, way, rules, after.held_by);
            Way {
                bits_per_second: passed.bytes as f64 * 8.0 / (later.at - self.at).as_secs_f64(),
                wait_seconds: waited.as_secs_f64() / passed.packets.max(1) as f64,
                loss: dropped.packets as f64 / (passed.packets + dropped.packets).max(1) as f64,
                held_by: is_held.then(level).flatten(),
            }
        });
        Ok(Service { down, up })
    }
}

fn level(
    policy: &Policy,
    customer: Customer,
    way: Direction,
    rules: &[RuleStatus],
    word: u64,
) -> Option<Level> {
    let enforced = || rules.iter().filter(|status| status.direction == way && !status.rule.dry_run);
    let limits = || enforced().flat_map(|status| &status.limits);
    if customer.is_suspended() && limits().any(|limit| limit.per == Per::Customer) {
        return Some(Level::Suspension);
    }
    if word != 0 && limits().any(|limit| limit.max_delay().is_some()) {
        return delaying_level(policy, customer, way, word);
    }
    // A limit that drops leaves no word, but keeps its bucket low.
    let buckets =
        enforced().flat_map(|status| &status.buckets).filter(|bucket| bucket.fullness() < 0.5);
    let emptiest = buckets.min_by(|a, b| a.fullness().total_cmp(&b.fullness()))?;
    let rate = emptiest.quota.rate.to_string();
    Some(if emptiest.per == Per::Customer {
        Level::Plan { rate }
    } else {
        Level::Limit { per: emptiest.per, rate }
    })
}

/// From the word that the queue leaves in the account.
fn delaying_level(policy: &Policy, customer: Customer, way: Direction, word: u64) -> Option<Level> {
    let reasons = [
        (Reason::TotalLimit, Per::All),
        (Reason::SubnetLimit, Per::Subnet),
        (Reason::DestinationLimit, Per::Destination),
        (Reason::SourceLimit, Per::Source),
        (Reason::FlowLimit, Per::Flow),
    ];
    if let Some(position) = (word as usize >> 8).checked_sub(1) {
        let node = policy.nodes()?.nodes.get(position)?;
        return Some(Level::Node { name: node.name.clone(), rate: node.rate(way).to_string() });
    }
    let Some((_, per)) = reasons.into_iter().find(|(reason, _)| *reason as u8 == word as u8) else {
        return policy
            .limit_per_customer(way)
            .map(|_| Level::Plan { rate: customer.rate(way).to_string() });
    };
    let policy = policy.facing(way);
    let limit = policy.limits().find(|limit| limit.per == per && limit.max_delay().is_some())?;
    Some(Level::Limit { per, rate: limit.rate.to_string() })
}
