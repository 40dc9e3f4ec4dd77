//! What each source of a capture sent, in bounded memory.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Grouping, Source};
use crate::stats::{Counts, SourceCounts, Traffic};

pub struct Tally {
    counts: HashMap<Source, Counts>,
    room: usize,
    pub has_forgotten: bool,
}

impl Tally {
    pub fn new(room: usize) -> Self {
        Self { counts: HashMap::default(), room, has_forgotten: false }
    }

    pub fn count(&mut self, source: Source, size: u32, is_dropped: bool) {
        if self.counts.len() >= self.room && !self.counts.contains_key(&source) {
            let kept = self.take_worst(self.room / 2);
            self.counts.extend(kept);
            self.has_forgotten = true;
        }
        let counts = self.counts.entry(source).or_default();
        *if is_dropped { &mut counts.dropped } else { &mut counts.passed } +=
            Traffic { packets: 1, bytes: size.into() };
    }

    pub fn worst(mut self, count: usize, grouping: Grouping) -> Vec<SourceCounts> {
        let mut worst = self.take_worst(count);
        worst.sort_unstable_by_key(severity);
        let named = worst.into_iter().filter_map(|(source, counts)| {
            Some(SourceCounts { source: grouping.prefix(source)?, counts })
        });
        named.collect()
    }

    fn take_worst(&mut self, count: usize) -> Vec<(Source, Counts)> {
        let mut all: Vec<_> = self.counts.drain().collect();
        if count < all.len() {
            all.select_nth_unstable_by_key(count, severity);
            all.truncate(count);
        }
        all
    }
}

fn severity(&(source, counts): &(Source, Counts)) -> (Reverse<(u64, u64)>, Source) {
    (counts.severity(), source)
}
