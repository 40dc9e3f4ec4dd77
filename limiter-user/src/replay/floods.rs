//! The floods that `watch` would have named.

use serde::Serialize;

use crate::{
    plan::View,
    stats::{Flood, FloodTracker},
};

const SECOND: u64 = 1_000_000_000;

/// No flood has fewer, so a sparse capture is not looked at for each packet.
const LEAST_PACKETS: u64 = 10;

/// The most that are listed.
const MOST_FLOODS: usize = 1000;

#[derive(Serialize)]
pub struct ReplayedFlood {
    /// Seconds from the first packet to when it was noticed.
    pub noticed_after: f64,
    /// As it was at its peak.
    #[serde(flatten)]
    pub flood: Flood,
}

pub struct Lookout {
    tracker: FloodTracker,
    looked_at: u64,
    packets: u64,
    floods: Vec<ReplayedFlood>,
}

impl Lookout {
    pub fn new(view: View) -> Self {
        let tracker = FloodTracker::new(view, "IFACE", 0);
        Self { tracker, looked_at: 0, packets: 0, floods: Vec::new() }
    }

    /// Before each packet is judged.
    pub fn advance_to(&mut self, view: View, now: u64) {
        if now >= self.looked_at + SECOND {
            if self.packets >= LEAST_PACKETS {
                self.look(view, self.looked_at + SECOND);
            }
            self.looked_at = now;
            self.packets = 0;
        }
        self.packets += 1;
    }

    pub fn finish(mut self, view: View, now: u64) -> Vec<ReplayedFlood> {
        self.look(view, now);
        self.floods
    }

    fn look(&mut self, view: View, now: u64) {
        for flood in self.tracker.update(view, now) {
            let has_room = self.floods.len() < MOST_FLOODS;
            match self.floods.iter_mut().rfind(|known| known.flood.serial == flood.serial) {
                Some(known) if flood.size().packets > known.flood.size().packets => {
                    known.flood = flood
                }
                Some(known) => known.flood.seconds = flood.seconds,
                None if has_room => {
                    self.floods.push(ReplayedFlood { noticed_after: now as f64 / 1e9, flood })
                }
                None => {}
            }
        }
    }
}
