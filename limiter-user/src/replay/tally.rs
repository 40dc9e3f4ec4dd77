//! What each source of a capture sent, in bounded memory.

use std::{
    cmp::Reverse,
    sync::mpsc::{SyncSender, sync_channel},
    thread::JoinHandle,
};

use foldhash::HashMap;

use crate::{
    policy::{Direction, Prefix},
    stats::{Counts, SourceCounts, Traffic},
};

const BATCH: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Passed,
    Dropped,
    /// By a shared limit, or as a forgery in the source's name.
    DroppedCollateral,
}

/// A packet's source, its size and its fate.
type Outcome = (Prefix, u32, Fate);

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

#[derive(Clone, Copy, Default)]
struct Sent {
    counts: Counts,
    collateral_packets: u64,
}

pub struct Tally {
    counts: HashMap<Prefix, Sent>,
    room: usize,
    pub has_forgotten: bool,
}

impl Tally {
    fn count(&mut self, (source, size, fate): Outcome) {
        if self.counts.len() >= self.room && !self.counts.contains_key(&source) {
            let kept = self.take_worst(self.room / 2);
            self.counts.extend(kept);
            self.has_forgotten = true;
        }
        let Sent { counts, collateral_packets } = self.counts.entry(source).or_default();
        *if fate == Fate::Passed { &mut counts.passed } else { &mut counts.dropped } +=
            Traffic { packets: 1, bytes: size.into() };
        *collateral_packets += u64::from(fate == Fate::DroppedCollateral);
    }

    pub fn worst(mut self, count: usize) -> Vec<SourceCounts> {
        let mut worst = self.take_worst(count);
        worst.sort_unstable_by_key(severity);
        let named = worst.into_iter().map(|(source, Sent { counts, collateral_packets })| {
            SourceCounts { source, direction: Direction::Ingress, counts, collateral_packets }
        });
        named.collect()
    }

    fn take_worst(&mut self, count: usize) -> Vec<(Prefix, Sent)> {
        let mut all: Vec<_> = self.counts.drain().collect();
        if count < all.len() {
            all.select_nth_unstable_by_key(count, severity);
            all.truncate(count);
        }
        all
    }
}

/// As in `stats`: the most drops of its own first, and then the most sent.
fn severity(&(source, sent): &(Prefix, Sent)) -> (Reverse<(u64, u64)>, Prefix) {
    let own_drops = sent.counts.dropped.packets - sent.collateral_packets;
    (Reverse((own_drops, sent.counts.packets())), source)
}
