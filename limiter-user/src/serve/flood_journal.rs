//! Picks the reports of floods that are worth a line in the log.

use std::time::{Duration, Instant};

use crate::stats::{Flood, Senders};

/// A flood that keeps changing cannot fill the log.
const CHANGES_AFTER: Duration = Duration::from_secs(10);

const MET_ANEW_AFTER: Duration = Duration::from_secs(3);

/// A flood that goes on is mentioned again after this long.
const REPEATS_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct FloodJournal {
    /// Each flood under way as it was last logged, and when.
    logged: Vec<(Flood, Instant)>,
}

impl FloodJournal {
    /// Those that have begun, changed, gone on for long or ended.
    pub fn news<'a>(&mut self, floods: &'a [Flood], now: Instant) -> Vec<&'a Flood> {
        let earlier = std::mem::take(&mut self.logged);
        let mut news = Vec::new();
        for flood in floods {
            match earlier.iter().find(|(logged, _)| logged.serial == flood.serial) {
                Some(last) if !is_news(flood, &last.0, now - last.1) => {
                    self.logged.push(last.clone())
                }
                _ => {
                    news.push(flood);
                    self.logged.extend((!flood.ended).then(|| (flood.clone(), now)));
                }
            }
        }
        news
    }
}

fn is_news(flood: &Flood, logged: &Flood, age: Duration) -> bool {
    let has_changed = (flood.senders, flood.signature) != (logged.senders, logged.signature);
    let is_met_anew = (flood.handling, &flood.rule) != (logged.handling, &logged.rule);
    flood.ended
        || (is_met_anew && age >= MET_ANEW_AFTER)
        || age >= REPEATS_AFTER
        || (has_changed && (logged.senders == Senders::Unclear || age >= CHANGES_AFTER))
}
