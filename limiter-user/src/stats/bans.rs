//! The bans as `stats --json` gives them.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Serialize, Serializer};

use crate::{
    attachment::State,
    bans::{Ban, BanReason, Covers, Origin, OwnerName, RuleName, Uptime},
    policy::Prefix,
};

/// Reading bans again and again takes at most one part in this many of the time.
const DUTY: u32 = 10;

/// The longest ban of one prefix.
#[derive(Clone, Debug, Serialize)]
pub struct BanReport {
    pub source: Prefix,
    pub automatic: bool,
    pub from_cluster: bool,
    /// The rule that imposed it, if that is still in the policy.
    pub rule: Option<BanReason>,
    #[serde(serialize_with = "as_keyword", skip_serializing_if = "Covers::is_everything")]
    pub covers: Covers,
    /// The one rule whose packets it drops.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub covered_rule: Option<RuleName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<u8>,
    /// `None` for a ban with no end.
    pub seconds_left: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<OwnerName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<BanReason>,
    /// The prefix's other bans, longest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<Self>,
}

impl BanReport {
    pub fn all(state: &State, now: Uptime) -> Result<Vec<Self>> {
        Ok(Self::by_prefix(&state.bans()?.active(now)?, now))
    }

    /// From bans in the order that the kernel's store gives them.
    pub fn by_prefix(bans: &[Ban], now: Uptime) -> Vec<Self> {
        let reports = bans.chunk_by(|a, b| a.prefix == b.prefix).filter_map(|bans| {
            let mut each =
                bans.iter().filter(|ban| ban.holds_at(now)).map(|ban| Self::of(ban, now));
            let longest = each.next()?;
            Some(Self { also: each.collect(), ..longest })
        });
        reports.collect()
    }

    pub fn of(ban: &Ban, now: Uptime) -> Self {
        let from_cluster = ban.origin == Origin::Cluster;
        let automatic = ban.is_automatic() && !from_cluster;
        Self {
            source: ban.prefix,
            automatic,
            from_cluster,
            rule: ban.reason.clone().filter(|_| automatic),
            covers: ban.covers.clone(),
            covered_rule: ban.covers.rule().cloned(),
            ttl: ban.ttl,
            seconds_left: now.until(ban.end).map(|left| left.as_millis() as f64 / 1000.0),
            by: ban.owner.name().cloned(),
            reason: ban.reason.clone().filter(|_| !ban.is_automatic()),
            also: Vec::new(),
        }
    }

    /// This ban, and then the other owners'.
    pub fn each(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(&self.also)
    }

    /// Who imposed it, why, and from what.
    pub fn origin(&self) -> String {
        let who = match (self.by.as_ref().map(shown), &self.rule) {
            (Some(name), _) if self.from_cluster => format!("by {name} on another node"),
            (Some(name), _) => format!("by {name}"),
            (_, Some(rule)) => format!("by the rule {rule}"),
            _ if self.automatic => "by an earlier rule".into(),
            _ if self.from_cluster => "by another node".into(),
            _ => "by hand".into(),
        };
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})"));
        let scope = self.covers.rule().map(|name| match self.rule.as_ref() == Some(name) {
            true => ", for that rule only".into(),
            false => format!(", for the rule {name} only"),
        });
        let ttl = self.ttl.map(|ttl| format!(", at TTL {ttl}"));
        [Some(who), reason, scope, ttl].into_iter().flatten().collect()
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.seconds_left.map(Duration::from_secs_f64)
    }
}

fn as_keyword<S: Serializer>(covers: &Covers, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(if covers.rule().is_some() { "rule" } else { "all" })
}

/// A name that reads like one of the other origins is put in quotes.
fn shown(name: &OwnerName) -> String {
    let lower = name.as_str().to_lowercase();
    let is_ambiguous = ["hand", "another node", "an earlier rule"].contains(&lower.as_str())
        || lower.starts_with("the rule ")
        || lower.starts_with('"')
        || lower.ends_with(" on another node");
    if is_ambiguous { format!("\"{name}\"") } else { name.to_string() }
}

/// Reads the bans again only once they have changed, and less often the more there are.
#[derive(Default)]
pub(super) struct BanReader {
    bans: Vec<Ban>,
    /// The program that was deciding at the last read, and the count of changes.
    seen: (u32, u64),
    rests_until: Option<Instant>,
}

impl BanReader {
    pub fn read(&mut self, state: &State) -> Result<Vec<BanReport>> {
        let seen = (state.generation(), state.control().ban_changes.get());
        let started = Instant::now();
        let has_rested = self.rests_until.is_none_or(|until| started >= until);
        if seen.0 != self.seen.0 || (has_rested && seen != self.seen) {
            self.bans = state.bans()?.active(Uptime::now())?;
            self.seen = seen;
            self.rests_until = Some(started + started.elapsed() * DUTY);
        }
        Ok(BanReport::by_prefix(&self.bans, Uptime::now()))
    }
}
