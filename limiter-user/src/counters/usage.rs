//! What customers have used.

use std::{collections::BTreeMap, ops::AddAssign};

use serde::{Deserialize, Serialize};

use super::{Counts, Traffic};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub down: Counts,
    pub up: Counts,
}

impl Usage {
    pub fn both_ways(mut self) -> Counts {
        self.down += self.up;
        self.down
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { down: self.down.since(earlier.down), up: self.up.since(earlier.up) }
    }

    /// Packets and then bytes: passed and dropped on the way down, and the same on the way up.
    pub fn figures(self) -> [[u64; 2]; 4] {
        let Self { down, up } = self;
        [down.passed, down.dropped, up.passed, up.dropped]
            .map(|traffic| [traffic.packets, traffic.bytes])
    }

    pub fn from_figures(figures: [[u64; 2]; 4]) -> Self {
        let traffic = figures.map(|[packets, bytes]| Traffic { packets, bytes });
        let counts = |first: usize| Counts { passed: traffic[first], dropped: traffic[first + 1] };
        Self { down: counts(0), up: counts(2) }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.down += other.down;
        self.up += other.up;
    }
}

/// Part of the pinned format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UsageByName(pub BTreeMap<String, Usage>);

impl UsageByName {
    pub fn of(&self, name: &str) -> Usage {
        self.0.get(name).copied().unwrap_or_default()
    }

    /// Takes the higher of each figure, so that none falls however often two readings are merged.
    pub fn raise_to(&mut self, other: Self) {
        for (name, usage) in other.0 {
            let own = self.0.entry(name).or_default();
            *own += usage.since(*own);
        }
    }
}
