//! Notices when sources start or stop being limited or banned, and words that in a few lines.

use std::{
    fmt,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use crate::{
    policy::Prefix,
    stats::{Merged, SourceCounts, Tick, Traffic},
};

/// Ticks are at least a second apart, so this bounds the lines a second.
const LINES_PER_TICK: usize = 10;

/// A source is no longer limited once it has lost nothing for this long.
const CALM: Duration = Duration::from_secs(5);

/// Offenders past this many are not logged.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Journal {
    limited: Losers,
    /// By rules in a dry run.
    would_be_limited: Losers,
    banned: HashSet<Prefix>,
    /// When each rule in a dry run last would have dropped a packet.
    dry_rules: HashMap<String, Instant>,
}

/// When each source last lost a packet by its own doing.
#[derive(Default)]
struct Losers(HashMap<Prefix, Instant>);

#[derive(Default)]
struct Lines {
    first: Vec<String>,
    count: usize,
}

impl Lines {
    fn add(&mut self, line: fmt::Arguments) {
        self.count += 1;
        if self.count <= LINES_PER_TICK {
            self.first.push(line.to_string());
        }
    }
}

impl Journal {
    pub fn lines(&mut self, tick: &Tick) -> Vec<String> {
        let mut lines = Lines::default();
        let now = Instant::now();
        self.note_bans(tick, &mut lines);
        self.note_dry_rules(tick, now, &mut lines);

        let verb = if tick.policy().dry_run { "would be" } else { "is" };
        for (source, drops) in self.limited.newcomers(&tick.sources, now) {
            if !self.banned.contains(&source) {
                let rate = tick.packet_rate(drops).ceil();
                lines.add(format_args!("{source} {verb} limited, losing {rate} packets a second"));
            }
        }
        for source in self.limited.calmed(now) {
            lines.add(format_args!("{source} is no longer limited"));
        }
        for (source, drops) in self.would_be_limited.newcomers(&tick.dry_run_sources, now) {
            let rate = tick.packet_rate(drops).ceil();
            lines.add(format_args!(
                "{source} would lose {rate} packets a second to a rule in a dry run"
            ));
        }
        self.would_be_limited.calmed(now).for_each(drop);

        if lines.count > LINES_PER_TICK {
            lines.first.push(format!("and {} more such changes", lines.count - LINES_PER_TICK));
        }
        lines.first
    }

    fn note_bans(&mut self, tick: &Tick, lines: &mut Lines) {
        let earlier =
            std::mem::replace(&mut self.banned, tick.bans.iter().map(|ban| ban.source).collect());
        for ban in tick.bans.iter().filter(|ban| !earlier.contains(&ban.source)) {
            let origin = fmt::from_fn(|f| f.write_str(&ban.origin()));
            lines.add(format_args!("{} is banned {origin}", ban.source));
        }
        for source in earlier.difference(&self.banned) {
            lines.add(format_args!("{source} is no longer banned"));
        }
    }

    fn note_dry_rules(&mut self, tick: &Tick, now: Instant, lines: &mut Lines) {
        let rules = tick.recent.rules.iter();
        for rule in rules.filter(|rule| rule.dry_run && rule.counts.dropped.packets > 0) {
            let name = rule.direction.label(&rule.name);
            if self.dry_rules.insert(name.clone(), now).is_none() {
                let rate = tick.packet_rate(rule.counts.dropped).ceil();
                lines.add(format_args!(
                    "the rule {name}, in a dry run, would drop {rate} packets a second"
                ));
            }
        }
        for (name, _) in self.dry_rules.extract_if(|_, last| now - *last >= CALM) {
            lines.add(format_args!("the rule {name} would no longer drop any packet"));
        }
    }
}

impl Losers {
    /// Notes those that have lost packets, and gives the ones that are new.
    fn newcomers(
        &mut self,
        sources: &Merged,
        now: Instant,
    ) -> impl Iterator<Item = (Prefix, Traffic)> {
        let losing = sources.0.iter().filter(|reading| reading.own_drops().packets > 0);
        losing.filter_map(move |reading| {
            let SourceCounts { source, direction, .. } = reading.named()?;
            let has_room = self.0.len() < MOST_REMEMBERED || self.0.contains_key(&source);
            let is_new = direction.is_ingress() && has_room && self.0.insert(source, now).is_none();
            is_new.then(|| (source, reading.own_drops()))
        })
    }

    fn calmed(&mut self, now: Instant) -> impl Iterator<Item = Prefix> {
        self.0.extract_if(move |_, last| now - *last >= CALM).map(|(source, _)| source)
    }
}
