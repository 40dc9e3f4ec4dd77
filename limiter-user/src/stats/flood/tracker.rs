//! Follows the shared limits over time, to say when a flood begins and ends.

use std::{collections::VecDeque, thread::sleep, time::Duration};

use limiter_common::layout::sharing::Overrun;

use super::{
    Flood, Marks, Rates, Senders,
    evidence::{Evidence, samples},
};
use crate::{
    kernel::now,
    plan::{LayeredRule, RuleId, RuleRecord, View, layered_rules},
    policy::{Action, Limit, Per, Share},
};

const SECOND: u64 = 1_000_000_000;

/// Rates are taken over about this long, however often they are asked for.
const WINDOW: u64 = 9 * SECOND / 10;

/// The least time that says much about a flood.
const GLANCE: u64 = SECOND / 2;

/// Samples count for this long, so that a small flood has enough of them.
const SAMPLES_LAST: u64 = 2 * SECOND;

const ENDS_AFTER: u64 = 2 * SECOND;

/// A limit that refuses fewer packets a second than this is only full.
const LEAST_RATE: u64 = 10;

struct Reading {
    at: u64,
    rules: Vec<(RuleId, u8, Evidence)>,
}

impl Reading {
    fn take(view: View, at: u64) -> Self {
        let named = view.registry.rules.iter().filter(|rule| rule.id.name_in_floods().is_some());
        let rules = named.map(|rule| (rule.id.clone(), rule.row, Evidence::read(view, rule.row)));
        Self { at, rules: rules.collect() }
    }

    fn of(&self, rule: &RuleRecord) -> Option<Evidence> {
        let found = self.rules.iter().find(|(id, row, _)| (id, *row) == (&rule.id, rule.row));
        found.map(|(.., evidence)| *evidence)
    }
}

struct Followed {
    flood: Flood,
    began_at: Option<u64>,
    last_at: u64,
}

pub struct FloodTracker {
    started_at: u64,
    /// Never empty. The oldest is the start of the window.
    readings: VecDeque<Reading>,
    followed: Vec<Followed>,
}

impl FloodTracker {
    pub fn new(view: View, now: u64) -> Self {
        Self { started_at: now, readings: [Reading::take(view, now)].into(), followed: Vec::new() }
    }

    /// For a command that looks once. If a shared limit is refusing, it waits to see enough of that.
    pub fn conclude(mut self, view: View) -> Vec<Flood> {
        let is_refusing = |rule: &RuleRecord| {
            let earlier = self.readings[0].of(rule);
            earlier.is_some_and(|then| Evidence::read(view, rule.row).since(then).refusals() > 0)
        };
        if view.registry.rules.iter().any(is_refusing) {
            sleep(Duration::from_nanos((self.started_at + GLANCE).saturating_sub(now())));
        }
        self.update(view, now())
    }

    /// The floods under way, largest first, and then those that have just ended.
    pub fn update(&mut self, view: View, now: u64) -> Vec<Flood> {
        while self.readings.get(1).is_some_and(|next| next.at + WINDOW <= now) {
            self.readings.pop_front();
        }
        for followed in &mut self.followed {
            followed.flood.refused_per_second = Rates::default();
        }
        let reading = Reading::take(view, now);
        for (rule, record) in layered_rules(view.policy).iter().zip(&view.registry.rules) {
            let Some((after, before)) = reading.of(record).zip(self.readings[0].of(record)) else {
                continue;
            };
            let evidence = after.since(before);
            let window = Window { view, rule, record, evidence, from: self.readings[0].at, now };
            for seen in Per::SHARED.into_iter().rev().filter_map(|per| window.flood(per)) {
                self.follow(seen, window.from);
            }
        }
        self.readings.push_back(reading);

        let mut floods: Vec<_> = self.followed.iter().map(|its| its.report(now)).collect();
        self.followed.retain(|followed| !followed.has_ended(now));
        let size = |flood: &Flood| flood.refused_per_second.packets;
        floods.sort_by(|a, b| a.ended.cmp(&b.ended).then(size(b).total_cmp(&size(a))));
        floods
    }

    fn follow(&mut self, mut seen: Followed, window_from: u64) {
        let (rule, per) = (seen.flood.rule_id(), seen.flood.per);
        let Some(known) = self.followed.iter_mut().find(|its| its.flood.drains(&rule, per)) else {
            let was_calm_before = window_from > self.started_at + GLANCE;
            seen.began_at = seen.began_at.or(was_calm_before.then_some(window_from));
            return self.followed.push(seen);
        };
        if seen.flood.senders == Senders::Unclear && seen.flood.share == Share::Fair {
            (seen.flood.senders, seen.flood.marks) = (known.flood.senders, known.flood.marks);
        }
        seen.flood.peak = seen.flood.peak.max(known.flood.peak);
        *known = Followed { began_at: known.began_at, ..seen };
    }
}

impl Followed {
    fn has_ended(&self, now: u64) -> bool {
        now >= self.last_at + ENDS_AFTER
    }

    fn report(&self, now: u64) -> Flood {
        let ended = self.has_ended(now);
        let until = if ended { self.last_at } else { now };
        let milliseconds = self.began_at.map(|began| until.saturating_sub(began) / 1_000_000);
        Flood { ended, seconds: milliseconds.map(|its| its as f64 / 1e3), ..self.flood.clone() }
    }
}

/// What happened under one rule between two readings.
struct Window<'a> {
    view: View<'a>,
    rule: &'a LayeredRule,
    record: &'a RuleRecord,
    evidence: Evidence,
    from: u64,
    now: u64,
}

impl Window<'_> {
    fn flood(&self, per: Per) -> Option<Followed> {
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
        let (senders, marks) = began_at.map_or((Senders::Unclear, Marks::default()), |began_at| {
            self.culprits(began_at.max(last_at.saturating_sub(SAMPLES_LAST)))
        });
        let rates: Vec<_> = limits.iter().map(|limit| limit.rate.to_string()).collect();
        let flood = Flood {
            rule: self.rule.id.name_in_floods()?.into(),
            direction: self.rule.id.direction,
            per,
            rate: rates.join(" or "),
            is_queued,
            share: if is_queued || limits.first()?.is_fair() {
                Share::Fair
            } else {
                Share::FirstCome
            },
            is_overall: limits.iter().all(|limit| self.is_overall(limit)),
            could_be_fair: limits
                .iter()
                .filter(|limit| self.is_overall(limit) || !self.rule.id.is_builtin())
                .any(|limit| limit.can_be_fair() && limit.share() != Some(Share::Fair)),
            dry_run: self.rule.dry_run,
            ended: false,
            seconds: None,
            refused_per_second,
            peak: refused_per_second.packets,
            senders,
            marks,
            known_passing: fair.and(self.evidence.known_passing()),
        };
        Some(Followed { flood, began_at, last_at })
    }

    fn culprits(&self, since: u64) -> (Senders, Marks) {
        let samples = samples(self.view, self.record.row, since);
        match self.evidence.senders(&samples) {
            // Only other sources are sampled, and they are not the cause.
            Senders::Known => (Senders::Known, Marks::default()),
            senders => (senders, Marks::of(&samples)),
        }
    }

    /// The fairly shared limit that has refused a packet in this window, with its record of that.
    fn fair_overrun(&self, per: Per) -> Option<(&Overrun, &Limit)> {
        let overruns = &self.view.sharing?.state.rules[usize::from(self.record.row)];
        let overrun = if per == Per::All { &overruns.total } else { &overruns.subnet };
        let mut layers = self.rule.layers.iter().zip(&self.record.buckets);
        let (layer, _) =
            layers.find(|(_, its)| u64::from(its.limit_id) == overrun.limit_id.get())?;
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
