//! Follows surges and shared limits over time, to say when a flood begins and ends.

use std::{collections::VecDeque, thread::sleep, time::Duration};

use super::{
    Flood, Handling, Senders,
    drained::{GLANCE, Sighting, Window},
    evidence::Evidence,
    response::limit_of,
    surge::surges,
};
use crate::{
    kernel::now,
    plan::{RuleId, RuleRecord, View, layered_rules},
    policy::Per,
    stats::survey::Samples,
};

const SECOND: u64 = 1_000_000_000;

/// Rates are taken over about this long, however often they are asked for.
const WINDOW: u64 = 9 * SECOND / 10;

/// Samples count for this long, so that a small flood has enough of them.
const SAMPLES_LAST: u64 = 2 * SECOND;

const ENDS_AFTER: u64 = 2 * SECOND;

/// A flood that is spread over more ports than this cannot fill the screen, the log or the disk.
const MOST_SURGES: usize = 16;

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

pub struct FloodTracker {
    interface: String,
    started_at: u64,
    /// Never empty. The oldest is the start of the window.
    readings: VecDeque<Reading>,
    followed: Vec<Sighting>,
    last_serial: u64,
}

impl FloodTracker {
    pub fn new(view: View, interface: &str, now: u64) -> Self {
        Self {
            interface: interface.into(),
            started_at: now,
            readings: [Reading::take(view, now)].into(),
            followed: Vec::new(),
            // Two trackers of one reader give no number twice.
            last_serial: now,
        }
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
        let reading = Reading::take(view, now);
        let drained = self.drained(view, &reading);
        self.readings.push_back(reading);
        let mut earlier = std::mem::take(&mut self.followed);
        let samples = Samples::read(view, WINDOW, now);
        for seen in with_surges(view, &samples, drained, now) {
            let same = |is_same: fn(&Flood, &Flood) -> bool| {
                earlier.iter().position(|known| is_same(&known.flood, &seen.flood))
            };
            let known = same(is_one_stream).or_else(|| same(is_one_overrun));
            self.follow(view, seen, known.map(|index| earlier.remove(index)));
        }
        for mut unseen in earlier {
            // Beside a larger flood it may have too few samples to be found, and still go on.
            let flood = &mut unseen.flood;
            let few =
                samples.incoming().only(|sample| flood.stream.is_some() && flood.includes(sample));
            flood.passed_per_second = few.passed().rates();
            flood.refused_per_second = few.dropped().rates();
            self.followed.push(unseen);
        }

        let mut floods: Vec<_> =
            self.followed.iter().map(|followed| followed.report(now)).collect();
        self.followed.retain(|followed| !followed.has_ended(now));
        let size = |flood: &Flood| flood.size().packets;
        floods.sort_by(|a, b| a.ended.cmp(&b.ended).then(size(b).total_cmp(&size(a))));
        floods
    }

    /// Each with its rule's row.
    fn drained(&self, view: View, reading: &Reading) -> Vec<(u8, Sighting)> {
        let from = self.readings[0].at;
        let now = reading.at;
        let samples = &Samples::read(view, SAMPLES_LAST, now);
        let mut drained = Vec::new();
        for (rule, record) in layered_rules(view.policy).iter().zip(&view.registry.rules) {
            let Some((after, before)) = reading.of(record).zip(self.readings[0].of(record)) else {
                continue;
            };
            let evidence = after.since(before);
            let window = Window { view, rule, record, evidence, samples, from, now };
            let seen = Per::SHARED.into_iter().rev().filter_map(|per| window.flood(per));
            drained.extend(seen.map(|seen| (record.row, seen)));
        }
        drained
    }

    fn follow(&mut self, view: View, mut seen: Sighting, known: Option<Sighting>) {
        let flood = &mut seen.flood;
        flood.remedy = flood.find_remedy(view, &self.interface);
        flood.peak = flood.size().packets;
        flood.peak_refused = flood.refused_per_second.packets;
        if let Some(Sighting { flood: known, began_at, .. }) = known {
            if flood.senders == Senders::Unclear {
                flood.senders = known.senders;
                flood.signature = known.signature;
            }
            flood.peak = flood.peak.max(known.peak);
            flood.peak_refused = flood.peak_refused.max(known.peak_refused);
            flood.serial = known.serial;
            seen.began_at = began_at;
        } else {
            let window_from = self.readings[0].at;
            let was_calm_before = window_from > self.started_at + GLANCE;
            seen.began_at = seen.began_at.or(was_calm_before.then_some(window_from));
            self.last_serial += 1;
            flood.serial = self.last_serial;
        }
        self.followed.push(seen);
    }
}

fn is_one_stream(a: &Flood, b: &Flood) -> bool {
    a.stream.is_some() && a.stream == b.stream
}

/// A flood on a limit may rise to a surge, or sink below one.
fn is_one_overrun(a: &Flood, b: &Flood) -> bool {
    (a.stream.is_none() || b.stream.is_none())
        && a.per.is_some()
        && (&a.rule, a.direction, a.per) == (&b.rule, b.direction, b.per)
}

/// A flood for each surge, and one for each drained limit that no surge explains.
fn with_surges(
    view: View,
    samples: &Samples,
    drained: Vec<(u8, Sighting)>,
    now: u64,
) -> Vec<Sighting> {
    let mut surges = surges(view, samples, now);
    surges.sort_by_key(|surge| std::cmp::Reverse(surge.samples.packets()));
    surges.truncate(MOST_SURGES);
    let mut seen = Vec::new();
    let mut explained = Vec::new();
    for surge in &surges {
        let mut flood = Flood::of_surge(view, surge, samples);
        let mut began_at = surge.began_at;
        let refusals = |samples: &Samples, (row, sighting): &(u8, Sighting)| {
            samples
                .only(|sample| sample.row == *row && limit_of(sample) == sighting.flood.per)
                .packets()
        };
        let limits =
            drained.iter().enumerate().filter(|(_, limit)| refusals(&surge.samples, limit) != 0);
        if let Some((index, limit)) =
            limits.max_by_key(|(_, limit)| refusals(&surge.samples, limit))
            && matches!(
                flood.handling,
                Handling::SharedLimit | Handling::Nothing | Handling::OwnLimits
            )
            && 10 * refusals(&surge.samples, limit) >= surge.samples.dropped().packets()
        {
            let share = refusals(&surge.samples, limit) as f64 / refusals(samples, limit) as f64;
            flood = joined(flood, &limit.1.flood, share);
            began_at = began_at.or(limit.1.began_at);
            explained.push(index);
        }
        let last_at = surge.samples.all.iter().map(|sample| sample.time).max().unwrap_or(now);
        seen.push(Sighting { flood, began_at, last_at });
    }
    let others = drained.into_iter().enumerate().filter(|(index, _)| !explained.contains(index));
    seen.extend(others.map(|(_, (_, sighting))| sighting));
    seen
}

/// A surge that is `share` of what a limit refuses. The counters are more exact than the samples.
fn joined(surge: Flood, limit: &Flood, share: f64) -> Flood {
    let refused = limit.refused_per_second.times(share);
    Flood {
        stream: surge.stream,
        traffic: surge.traffic,
        usual_packets_per_second: surge.usual_packets_per_second,
        taken_for_usual: surge.taken_for_usual,
        passed_per_second: surge.passed_per_second,
        refused_per_second: match surge.handling {
            Handling::OwnLimits => surge.refused_per_second,
            _ => refused,
        },
        senders: if limit.senders == Senders::Known { limit.senders } else { surge.senders },
        signature: surge.signature,
        known_passing: limit.known_passing.or(surge.known_passing),
        ..limit.clone()
    }
}

impl Sighting {
    fn has_ended(&self, now: u64) -> bool {
        now >= self.last_at + ENDS_AFTER
    }

    fn report(&self, now: u64) -> Flood {
        let ended = self.has_ended(now);
        let until = if ended { self.last_at } else { now };
        let milliseconds = self.began_at.map(|began| until.saturating_sub(began) / 1_000_000);
        Flood { ended, seconds: milliseconds.map(|count| count as f64 / 1e3), ..self.flood.clone() }
    }
}
