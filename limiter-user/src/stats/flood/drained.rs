//! The shared limits of one rule that are refusing packets.

use limiter_common::layout::sharing::Overrun;

use super::{Flood, Senders, evidence::Evidence, response::limit_of};
use crate::{
    plan::{LayeredRule, RuleRecord, View},
    policy::{Action, Limit, Per, Share},
    stats::survey::{Rates, Samples},
};

const SECOND: u64 = 1_000_000_000;

/// The least time that says much about a flood.
pub const GLANCE: u64 = SECOND / 2;

/// A limit that refuses fewer packets a second than this is only full.
const LEAST_RATE: u64 = 10;

/// A flood, with when it began and when it was last seen.
pub struct Sighting {
    pub flood: Flood,
    pub began_at: Option<u64>,
    pub last_at: u64,
}

/// What happened under one rule between two readings.
pub struct Window<'a> {
    pub view: View<'a>,
    pub rule: &'a LayeredRule,
    pub record: &'a RuleRecord,
    pub evidence: Evidence,
    pub samples: &'a Samples,
    pub from: u64,
    pub now: u64,
}

impl Window<'_> {
    pub fn flood(&self, per: Per) -> Option<Sighting> {
        let fair = self.fair_overrun(per);
        let refused = match fair {
            Some(_) if self.rule.dry_run => self.evidence.refused_in_dry_run(),
            _ => self.evidence.refused_by(per),
        };
        if refused.packets < LEAST_RATE * (self.now - self.from).max(GLANCE) / SECOND {
            return None;
        }
        let limits = fair.map_or_else(|| self.first_come_limits(per), |(_, limit)| vec![limit]);
        // A full link drops early all the time, and senders that heed that never lose this many.
        if limits.iter().all(|limit| limit.manages_its_queue())
            && 2 * refused.packets < self.evidence.delayed.packets
        {
            return None;
        }
        let is_queued = limits.first()?.shares_its_queue();
        let began_at = fair.map(|(overrun, _)| overrun.steady_since.get());
        let last_at = fair.map_or(self.now, |(overrun, _)| overrun.last_at.get());
        // A window that reaches back before the flood would make it seem smaller.
        let from = began_at.filter(|began| *began + SECOND / 10 < self.now).unwrap_or(0);
        let seconds = (self.now - from.max(self.from)).max(1) as f64 / 1e9;
        let refused_per_second = Rates {
            packets: refused.packets as f64 / seconds,
            bits: refused.bytes as f64 * 8.0 / seconds,
        };
        let refusals = self
            .samples
            .only(|sample| sample.row == self.record.row && limit_of(sample) == Some(per));
        let (senders, signature) = match self.evidence.is_mostly_of_known() {
            true => (Senders::Known, Default::default()),
            false => Senders::of(&refusals),
        };
        let rates: Vec<_> = limits.iter().map(|limit| limit.rate.to_string()).collect();
        let flood = Flood {
            rule: self.rule.id.name_in_floods()?.into(),
            direction: self.rule.id.direction,
            per: Some(per),
            rate: Some(rates.join(" or ")),
            is_queued,
            share: Some(match is_queued || limits.first()?.is_fair() {
                true => Share::Fair,
                false => Share::FirstCome,
            }),
            is_overall: limits.iter().all(|limit| self.is_overall(limit)),
            could_be_fair: limits
                .iter()
                .filter(|limit| self.is_overall(limit) || !self.rule.id.is_builtin())
                .any(|limit| limit.can_be_fair() && limit.share() != Some(Share::Fair)),
            dry_run: self.rule.dry_run,
            refused_per_second,
            senders,
            signature,
            known_passing: fair.and(self.evidence.known_passing()),
            ..Flood::default()
        };
        Some(Sighting { flood, began_at, last_at })
    }

    /// The fairly shared limit that has refused a packet in this window, with its record of that.
    fn fair_overrun(&self, per: Per) -> Option<(&Overrun, &Limit)> {
        let overruns = &self.view.sharing?.state.rules[usize::from(self.record.row)];
        let overrun = if per == Per::All { &overruns.total } else { &overruns.subnet };
        let mut layers = self.rule.layers.iter().zip(&self.record.buckets);
        let (layer, _) =
            layers.find(|(_, layer)| u64::from(layer.limit_id) == overrun.limit_id.get())?;
        // The data path stamps it with the coarse clock, which can be some ticks behind.
        let is_recent = overrun.last_at.get() + SECOND / 10 >= self.from;
        (is_recent && layer.limit.is_fair() && layer.limit.per == per)
            .then_some((overrun, &layer.limit))
    }

    fn is_overall(&self, limit: &Limit) -> bool {
        self.rule.layers.iter().any(|layer| layer.overall.is_some() && layer.limit == *limit)
    }

    fn first_come_limits(&self, per: Per) -> Vec<&Limit> {
        let mut limits: Vec<_> = self.rule.layers.iter().map(|layer| &layer.limit).collect();
        let can_refuse = |action| !matches!(action, Action::Pass | Action::Dscp(_));
        limits.retain(|limit| {
            limit.per == per && !limit.is_fair() && limit.actions().into_iter().any(can_refuse)
        });
        limits.dedup();
        limits
    }
}
