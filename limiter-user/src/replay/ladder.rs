//! Finds the token bucket that some traffic would have fitted, in one pass.
//!
//! At each of a ladder of rates, every bucket has a debt that its packets raise and time pays off.
//! The deepest that it gets is exactly the least capacity that drops nothing at that rate.

use crate::policy::Unit;

/// Rates go 1, 2, 5, 10 and so on: from 1 pps to 100 Mpps, and from 2 kbit/s to 200 Gbit/s.
pub const RUNGS: usize = 25;
const LOWEST_BYTES_PER_SECOND: u64 = 250;

const SECOND: u64 = 1_000_000_000;

const RATES: [[u64; RUNGS]; 2] = {
    let mut rates = [[0; RUNGS]; 2];
    let mut rung = 0;
    while rung < RUNGS {
        rates[0][rung] = [1, 2, 5][rung % 3] * 10u64.pow(rung as u32 / 3);
        rates[1][rung] =
            [2, 5, 10][rung % 3] * 10u64.pow(rung as u32 / 3) * LOWEST_BYTES_PER_SECOND / 2;
        rung += 1;
    }
    rates
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ladder {
    PacketsASecond,
    PacketsAMinute,
    BytesASecond,
}

impl Ladder {
    pub fn unit(self) -> Unit {
        if self == Self::BytesASecond { Unit::Bytes } else { Unit::Tokens }
    }

    /// In packets or bytes for each period.
    pub fn rates(self) -> &'static [u64; RUNGS] {
        &RATES[usize::from(self == Self::BytesASecond)]
    }

    /// As a policy would have it.
    pub fn spelled(self, rate: u64) -> String {
        let (amount, name) = match self {
            Self::PacketsASecond => (rate, "pps"),
            Self::PacketsAMinute => (rate, "/min"),
            Self::BytesASecond => (rate * 8, "bit"),
        };
        let prefixes = [(1_000_000_000, "G"), (1_000_000, "M"), (1000, "k")];
        let (size, prefix) =
            prefixes.into_iter().find(|(size, _)| amount.is_multiple_of(*size)).unwrap_or((1, ""));
        format!("{}{prefix}{name}", amount / size)
    }

    /// Debts are kept in so many parts, so that a nanosecond pays off a whole number of them.
    fn parts(self) -> u64 {
        if self == Self::PacketsAMinute { 60 * SECOND } else { SECOND }
    }

    fn cost(self, size: u32) -> u64 {
        self.parts() * if self == Self::BytesASecond { size.into() } else { 1 }
    }
}

#[derive(Clone, Copy)]
pub struct Debt {
    now: u64,
    deepest: u64,
}

/// Most sources of a large capture send one packet, and need no debts.
pub enum History {
    Once { time: u64, size: u32 },
    Often { last_time: u64, debts: Box<[Debt; RUNGS]> },
}

impl History {
    pub fn add(&mut self, ladder: Ladder, now: u64, size: u32) {
        match self {
            Self::Once { time, size: first_size } => {
                let cost = ladder.cost(*first_size);
                let debts = Box::new([Debt { now: cost, deepest: cost }; RUNGS]);
                *self = Self::Often { last_time: *time, debts };
                self.add(ladder, now, size);
            }
            Self::Often { last_time, debts } => {
                let elapsed = now - std::mem::replace(last_time, now);
                let cost = ladder.cost(size);
                for (debt, rate) in debts.iter_mut().zip(ladder.rates()) {
                    let left = debt.now.saturating_sub(rate.saturating_mul(elapsed));
                    debt.now = left.saturating_add(cost);
                    debt.deepest = debt.deepest.max(debt.now);
                }
            }
        }
    }

    pub fn capacity_needed(&self, ladder: Ladder, rung: usize) -> u64 {
        let deepest = match self {
            Self::Once { size, .. } => ladder.cost(*size),
            Self::Often { debts, .. } => debts[rung].deepest,
        };
        if deepest == u64::MAX { deepest } else { deepest.div_ceil(ladder.parts()) }
    }
}
