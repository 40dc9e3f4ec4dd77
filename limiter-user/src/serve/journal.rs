//! Notices when sources start or stop being limited or banned, and words that in a few lines.

use std::{
    fmt,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};

use crate::{
    policy::{Direction, Prefix},
    stats::{SourceCounts, Tick},
};

/// Ticks are at least a second apart, so this bounds the lines a second.
const LINES_PER_TICK: usize = 10;

/// A source is no longer limited once it has lost nothing for this long.
const CALM: Duration = Duration::from_secs(5);

/// Offenders past this many are not logged.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Journal {
    /// When each last lost a packet by its own doing.
    limited: HashMap<Prefix, Instant>,
    banned: HashSet<Prefix>,
}

impl Journal {
    pub fn lines(&mut self, tick: &Tick) -> Vec<String> {
        let (mut lines, mut events, now) = (Vec::new(), 0, Instant::now());
        let mut note = |line: fmt::Arguments| {
            events += 1;
            lines.extend((events <= LINES_PER_TICK).then(|| line.to_string()));
        };
        let earlier =
            std::mem::replace(&mut self.banned, tick.bans.iter().map(|ban| ban.source).collect());
        for ban in tick.bans.iter().filter(|ban| !earlier.contains(&ban.source)) {
            note(format_args!(
                "{} is banned {}",
                ban.source,
                fmt::from_fn(|f| f.write_str(&ban.origin()))
            ));
        }
        for source in earlier.difference(&self.banned) {
            note(format_args!("{source} is no longer banned"));
        }
        let verb = if tick.policy().dry_run { "would be" } else { "is" };
        for reading in tick.sources.0.iter().filter(|reading| reading.own_drops().packets > 0) {
            let has_room = self.limited.len() < MOST_REMEMBERED;
            if let Some(SourceCounts { source, direction: Direction::Ingress, .. }) =
                reading.named()
                && (has_room || self.limited.contains_key(&source))
                && self.limited.insert(source, now).is_none()
                && !self.banned.contains(&source)
            {
                let rate = tick.packet_rate(reading.own_drops()).ceil();
                note(format_args!("{source} {verb} limited, losing {rate} packets a second"));
            }
        }
        for (source, _) in self.limited.extract_if(|_, last| now - *last >= CALM) {
            note(format_args!("{source} is no longer limited"));
        }
        if events > LINES_PER_TICK {
            lines.push(format!("and {} more such changes", events - LINES_PER_TICK));
        }
        lines
    }
}
