//! All that is remembered of one flood.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use limiter_common::layout::{key::Family, survey::Sample};
use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::Flood;
use crate::{policy::Prefix, stats::survey::Rates};

/// The most points of a course. Past that, each stands for twice as long.
const MOST_POINTS: usize = 240;

const ADDRESSES_NAMED: usize = 10;

/// The most addresses that are counted at once. A forged flood has no end of them.
const MOST_COUNTED: usize = 20_000;

/// A record that has not been renewed for so long was left by a `serve` that stopped.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);

/// Part of the format of the records of floods.
#[serde_as]
#[derive(Clone, Serialize, Deserialize)]
pub struct FloodRecord {
    pub id: u64,
    #[serde_as(as = "Rfc3339")]
    pub began_at: SystemTime,
    /// Nothing while it goes on.
    #[serde_as(as = "Option<Rfc3339>")]
    pub ended_at: Option<SystemTime>,
    #[serde_as(as = "Rfc3339")]
    pub last_seen_at: SystemTime,
    pub peak: Rates,
    /// Sums over its whole course, in packets and bits.
    pub passed: Rates,
    pub refused: Rates,
    /// In its worst second.
    pub least_known_passing: Option<f64>,
    /// How many of its packets were sampled, and the addresses that most of those had.
    pub samples: u64,
    pub top_sources: Vec<Tally>,
    pub top_destinations: Vec<Tally>,
    pub course: Course,
    pub capture: Option<PathBuf>,
    /// As it was at its peak.
    #[serde(flatten)]
    pub flood: Flood,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tally {
    pub address: Prefix,
    pub samples: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Course {
    pub step_seconds: u64,
    /// The most packets a second in each step: those that passed, and those that were refused.
    pub points: Vec<[f64; 2]>,
}

impl Course {
    fn note(&mut self, during: [Duration; 2], point: [f64; 2]) {
        let larger = |a: [f64; 2], b: [f64; 2]| if a[0] + a[1] >= b[0] + b[1] { a } else { b };
        while during[1].as_secs() / self.step_seconds >= MOST_POINTS as u64 {
            let pairs = self.points.chunks(2);
            self.points = pairs.map(|pair| larger(pair[0], pair[pair.len() - 1])).collect();
            self.step_seconds *= 2;
        }
        let [first, last] = during.map(|time| (time.as_secs() / self.step_seconds) as usize);
        self.points.resize(self.points.len().max(last + 1), [0.0; 2]);
        for known in &mut self.points[(first + 1).min(last)..=last] {
            *known = larger(*known, point);
        }
    }
}

/// A record while its flood goes on.
pub struct OpenRecord {
    pub record: FloodRecord,
    sources: HashMap<Prefix, u64>,
    destinations: HashMap<Prefix, u64>,
    /// By the monotonic clock, which the date may not follow.
    age: Duration,
}

impl OpenRecord {
    pub fn new(id: u64, flood: &Flood, now: SystemTime) -> Self {
        let age = Duration::from_secs_f64(flood.seconds.unwrap_or(0.0));
        let record = FloodRecord {
            id,
            began_at: now - age,
            ended_at: None,
            last_seen_at: now,
            peak: Rates::default(),
            passed: Rates::default(),
            refused: Rates::default(),
            least_known_passing: None,
            samples: 0,
            top_sources: Vec::new(),
            top_destinations: Vec::new(),
            course: Course { step_seconds: 1, points: Vec::new() },
            capture: None,
            flood: flood.clone(),
        };
        Self { record, sources: HashMap::new(), destinations: HashMap::new(), age }
    }

    /// For each report of its flood. The rates in it have held for `elapsed`.
    pub fn note(&mut self, flood: &Flood, elapsed: Duration, samples: &[Sample]) {
        let record = &mut self.record;
        let is_first = record.course.points.is_empty();
        let before = if is_first { self.age.saturating_sub(elapsed) } else { self.age };
        self.age += if is_first { Duration::ZERO } else { elapsed };
        if flood.size().packets > 0.0 {
            record.last_seen_at = record.began_at + self.age;
            let point = [flood.passed_per_second.packets, flood.refused_per_second.packets];
            record.course.note([before, self.age], point.map(f64::round));
            record.least_known_passing =
                record.least_known_passing.into_iter().chain(flood.known_passing).reduce(f64::min);
        }
        record.passed = record.passed.plus(flood.passed_per_second.times(elapsed.as_secs_f64()));
        record.refused = record.refused.plus(flood.refused_per_second.times(elapsed.as_secs_f64()));
        if flood.size().packets > record.peak.packets {
            record.peak = flood.size();
            record.flood = flood.clone();
        }
        record.flood.seconds = flood.seconds.or(Some(self.age.as_secs_f64()));
        record.samples += samples.len() as u64;
        let family = |is_ipv6| if is_ipv6 { Family::Ipv6 } else { Family::Ipv4 };
        let whole = |family, address| {
            Prefix::from_key(family, address, if family == Family::Ipv6 { 128 } else { 32 })
        };
        let of_ip = || samples.iter().filter(|sample| sample.is(Sample::IP));
        let sources =
            of_ip().filter_map(|sample| whole(family(sample.is(Sample::IPV6)), sample.source));
        let destinations =
            of_ip().filter_map(|sample| whole(family(sample.is_to_ipv6 != 0), sample.destination));
        record.top_sources = tally(&mut self.sources, sources);
        record.top_destinations = tally(&mut self.destinations, destinations);
        if flood.ended {
            record.end();
        }
    }
}

impl FloodRecord {
    /// At the moment when it was last seen.
    pub fn end(&mut self) {
        self.ended_at = Some(self.last_seen_at);
        self.flood.ended = true;
        self.flood.remedy = None;
    }

    pub fn end_if_abandoned(&mut self) {
        if self.ended_at.is_none()
            && self.last_seen_at.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
        {
            self.end();
        }
    }

    pub fn duration(&self) -> Duration {
        self.last_seen_at.duration_since(self.began_at).unwrap_or_default()
    }
}

/// Counts the addresses, and gives the commonest so far.
fn tally(counts: &mut HashMap<Prefix, u64>, seen: impl Iterator<Item = Prefix>) -> Vec<Tally> {
    seen.for_each(|address| *counts.entry(address).or_default() += 1);
    let mut all: Vec<_> = counts.drain().collect();
    all.sort_unstable_by_key(|(address, samples)| (std::cmp::Reverse(*samples), *address));
    counts.extend(all.iter().copied().take(MOST_COUNTED));
    all.into_iter()
        .take(ADDRESSES_NAMED)
        .map(|(address, samples)| Tally { address, samples })
        .collect()
}

serde_with::serde_conv!(
    Rfc3339,
    SystemTime,
    |time: &SystemTime| humantime::format_rfc3339_seconds((*time).max(SystemTime::UNIX_EPOCH))
        .to_string(),
    |text: String| humantime::parse_rfc3339(&text)
);
