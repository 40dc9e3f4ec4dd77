//! Amounts of traffic.

use std::{cmp::Reverse, iter::Sum, ops::AddAssign};

use limiter_common::{
    layout::{counters::Tally, customers::Account, word::Word},
    table::Handle,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub packets: u64,
    pub bytes: u64,
}

impl Traffic {
    /// Never negative: a reader can catch drops on their way from a CPU to their slot.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            packets: self.packets.saturating_sub(earlier.packets),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }

    /// What is left once so many packets of the mean size are taken away.
    pub fn without(self, packets: u64) -> Self {
        if packets == 0 {
            return self;
        }
        let left = self.packets.saturating_sub(packets);
        let bytes = u128::from(self.bytes) * u128::from(left) / u128::from(self.packets.max(1));
        Self { packets: left, bytes: bytes as u64 }
    }
}

impl From<&Tally> for Traffic {
    fn from(tally: &Tally) -> Self {
        Self { packets: tally.packets.get(), bytes: tally.bytes.get() }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.packets = self.packets.wrapping_add(other.packets);
        self.bytes = self.bytes.wrapping_add(other.bytes);
    }
}

impl Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub passed: Traffic,
    pub dropped: Traffic,
}

impl Counts {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            passed: self.passed.since(earlier.passed),
            dropped: self.dropped.since(earlier.dropped),
        }
    }

    /// Sorts those with the most drops first, then those with the most traffic.
    pub fn severity(self) -> Reverse<(u64, u64)> {
        Reverse((self.dropped.packets, self.passed.packets))
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn packets(self) -> u64 {
        self.passed.packets + self.dropped.packets
    }
}

impl From<&Handle<'_, Word>> for Counts {
    fn from(handle: &Handle<Word>) -> Self {
        Self { passed: handle.passed().into(), dropped: handle.dropped().into() }
    }
}

impl From<&Account> for Counts {
    fn from(account: &Account) -> Self {
        Self { passed: (&account.passed).into(), dropped: (&account.dropped).into() }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.dropped += other.dropped;
    }
}
