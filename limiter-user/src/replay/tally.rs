//! What each source of a capture sent, in bounded memory.

use std::{
    cmp::Reverse,
    sync::mpsc::{SyncSender, sync_channel},
    thread::JoinHandle,
};

use foldhash::HashMap;

use super::{Grouping, Source};
use crate::{
    policy::Direction,
    stats::{Counts, SourceCounts, Traffic},
};

const BATCH: usize = 16_384;

/// A packet's source, its size and whether it was dropped.
type Outcome = (Source, u32, bool);

/// Keeps a [`Tally`] on a second thread: with many sources it takes as long as the data path.
pub struct Counter {
    batch: Vec<Outcome>,
    batches: SyncSender<Vec<Outcome>>,
    worker: JoinHandle<Tally>,
}

impl Counter {
    pub fn start(room: usize) -> Self {
        let (batches, received) = sync_channel::<Vec<Outcome>>(16);
        let worker = std::thread::spawn(move || {
            let mut tally = Tally { counts: HashMap::default(), room, has_forgotten: false };
            received.into_iter().flatten().for_each(|outcome| tally.count(outcome));
            tally
        });
        Self { batch: Vec::new(), batches, worker }
    }

    pub fn count(&mut self, outcome: Outcome) {
        self.batch.push(outcome);
        if self.batch.len() == BATCH {
            self.flush();
        }
    }

    pub fn finish(mut self) -> Tally {
        self.flush();
        drop(self.batches);
        self.worker.join().expect("counting cannot fail")
    }

    fn flush(&mut self) {
        let batch = std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH));
        self.batches.send(batch).expect("the worker outlives its channel");
    }
}

pub struct Tally {
    counts: HashMap<Source, Counts>,
    room: usize,
    pub has_forgotten: bool,
}

impl Tally {
    fn count(&mut self, (source, size, is_dropped): Outcome) {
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
            Some(SourceCounts {
                source: grouping.prefix(source)?,
                direction: Direction::Ingress,
                counts,
                blameless_packets: 0,
            })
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
