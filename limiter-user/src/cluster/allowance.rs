//! One source's bucket for the whole cluster, as one node reckons it.

use super::{PERIOD, buckets::SharedLimit};

/// Debt beyond one capacity and this many seconds of the rate is forgiven.
const LONGEST_DEBT: f64 = 10.0;

/// The kernel is never left owing more than this many seconds, in case no further round comes.
const LONGEST_KERNEL_DEBT: f64 = 0.25;

/// A debt of this many seconds shows that the nodes overshoot by so much that they have to ration.
const RATIONING_DEBT: f64 = 0.5;

/// The part of the balance that a round of rationing hands out. News is a few rounds old, so more
/// would swing.
const GAIN: f64 = 0.3;

/// Seconds for which a rationed source has to stay within its limit, and over which shares are judged.
const PROBATION: f64 = 0.5;

pub struct Allowance {
    balance: f64,
    /// While the source is rationed, the seconds of probation that it has left.
    probation: f64,
    /// The most nodes that have listed it at once, during this rationing.
    nodes: u32,
    /// Recent consumption, here and everywhere.
    own: f64,
    total: f64,
}

/// What was consumed since the last round.
#[derive(Clone, Copy, Default)]
pub struct Spending {
    pub own: f64,
    pub others: f64,
    pub nodes: u32,
}

impl Allowance {
    pub fn full() -> Self {
        Self { balance: f64::INFINITY, probation: 0.0, nodes: 0, own: 0.0, total: 0.0 }
    }

    /// Others' news comes in lumps up to `staleness` seconds long, so that much refill is kept
    /// above the capacity to net them against.
    pub fn advance(&mut self, limit: &SharedLimit, elapsed: f64, staleness: f64, spent: Spending) {
        // What rationing holds back is not lost either.
        let held_back = if self.is_rationed() { PROBATION } else { 0.0 };
        let ceiling = limit.capacity + limit.rate * (staleness + PERIOD.as_secs_f64() + held_back);
        let refilled = (self.balance + limit.rate * elapsed).min(ceiling);
        self.balance =
            (refilled - spent.own - spent.others).max(-limit.capacity - limit.rate * LONGEST_DEBT);

        let kept = (1.0 - elapsed / PROBATION).max(0.0);
        self.own = self.own * kept + spent.own;
        self.total = self.total * kept + spent.own + spent.others;
        self.nodes = spent.nodes.max(if self.is_rationed() { self.nodes } else { 1 });
        if self.balance < -limit.capacity - limit.rate * RATIONING_DEBT && self.nodes > 1 {
            self.probation = PROBATION;
        } else if self.balance >= limit.capacity {
            self.probation -= elapsed;
        }
    }

    /// The most that this node's own bucket may hold now.
    pub fn local_balance(&self, limit: &SharedLimit) -> f64 {
        let balance = if self.is_rationed() {
            // Every node refills at the whole rate until the next round, so each starts it in debt.
            let refill = limit.rate * PERIOD.as_secs_f64();
            let share = (self.own / self.total).max(1.0 / f64::from(self.nodes));
            share * (self.balance * GAIN + refill) - refill
        } else {
            self.balance
        };
        balance.max(-limit.rate * LONGEST_KERNEL_DEBT)
    }

    pub fn is_rationed(&self) -> bool {
        self.probation > 0.0
    }

    pub fn is_at_rest(&self, limit: &SharedLimit) -> bool {
        self.balance >= limit.capacity && !self.is_rationed()
    }
}
