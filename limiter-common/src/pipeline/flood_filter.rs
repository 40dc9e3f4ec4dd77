//! Admits a flood of new sources without the table. docs/architecture.md gives the argument.
//!
//! A small array of cells stays in the cache. Each cell knows a reading of the limit's clock by which
//! every source that hashes to it has a full bucket. Past that reading, a packet is admitted and its
//! debt is written in the cell. Before it, the packet goes to the table, with any debt of its own.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{cpu::Cpu, key::KeyHash, plan::FIRST_RULE, word::Word},
    pipeline::{host::Host, simple::Request},
};

const INDEX_BITS: u32 = 17;

const READING_BITS: u32 = 38;
const READING: u64 = (1 << READING_BITS) - 1;
const TAG_SHIFT: u32 = READING_BITS + 4;

/// A bucket's debt, and a second of its rate, have to be small beside a lap of a cell's reading.
pub const MOST_UNITS: u64 = 1 << (READING_BITS - 4);

/// A CPU takes the shortcut for this long after it has seen [`FLOOD`] strangers in as little time.
/// A stranger has been silent for as long again, so a few busy sources, whose slots stay in the
/// cache, never start it.
pub const LEASE_NANOSECONDS: u64 = 10_000_000;
const FLOOD: u64 = 2048;

/// The longest debt that a cell takes on.
pub const LONGEST_DEBT_NANOSECONDS: u64 = 20_000_000;

/// Cells are kept up to date for this long after the last sign of a flood.
const UPKEEP_NANOSECONDS: u64 = 2_000_000_000;

/// All zero in a program that has no shortcut.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FilterPlan {
    /// Until a debt from before the cells' upkeep began has run out.
    pub warm_up_nanoseconds: u64,
    /// In the limit's units, as are the rest.
    pub most_cost: u64,
    /// A cell further ahead than this was left a lap ago.
    pub horizon: u64,
    pub least_mark: u64,
    /// What accrues while a source becomes a stranger.
    pub absence: u64,
}

/// It belongs to one program, so every change of policy starts with a warm-up.
#[repr(C)]
#[derive(Zeroable)]
pub struct Shortcut {
    /// Zero while nobody keeps the cells up to date.
    upkeep_until: Word,
    warm_at: Word,
    padding: [Word; 6],
    cells: [Word; 1 << INDEX_BITS],
}

impl Shortcut {
    #[inline(always)]
    pub fn is_kept_up(&self) -> bool {
        self.upkeep_until.get() != 0
    }

    #[inline(always)]
    pub fn cell(&self, hash: KeyHash) -> &Word {
        &self.cells[(hash.0 >> (u64::BITS - INDEX_BITS)) as usize]
    }

    #[inline(always)]
    pub fn end_upkeep_if_calm(&self, now: u64) {
        let until = self.upkeep_until.get();
        if now >= until {
            self.upkeep_until.replace(until, 0);
        }
    }
}

/// From the top: a source's tag (22 bits), the size of a mark (4), a reading (38).
///
/// The tagged source is full at the reading. The mark covers others, whose debts are in the table.
#[derive(Clone, Copy)]
pub struct Cell {
    bits: u64,
    issued: u64,
    /// How far its reading is ahead of the clock.
    ahead: i64,
}

impl Cell {
    #[inline(always)]
    pub fn read(word: &Word, plan: &FilterPlan, issued: u64) -> Self {
        let bits = word.get();
        let behind_horizon = issued.wrapping_add(plan.horizon).wrapping_sub(bits) & READING;
        Self { bits, issued, ahead: plan.horizon as i64 - behind_horizon as i64 }
    }

    /// The most that any of its sources owes.
    #[inline(always)]
    fn most_owed(self, plan: &FilterPlan) -> i64 {
        self.ahead + mark(plan, self.bits >> READING_BITS & 15) as i64
    }

    /// What this source owes that the table may not know of. `None` asks for a fresh clock.
    #[inline(always)]
    pub fn owed_by(self, plan: &FilterPlan, request: &Request) -> Option<i64> {
        match self.ahead {
            _ if (self.bits ^ request.hash.0 << TAG_SHIFT) >> TAG_SHIFT != 0 => Some(0),
            ahead if ahead <= plan.most_cost as i64 => Some(ahead.max(0)),
            _ => (request.is_retry != 0).then_some(0),
        }
    }

    /// Makes the cell cover a debt that is about to be in the table.
    #[inline(always)]
    pub fn cover(self, word: &Word, plan: &FilterPlan, debt: i64) -> Option<()> {
        if self.most_owed(plan) >= debt {
            return Some(());
        }
        let (kept, beyond) = match self.ahead {
            1.. => (self.bits & !(15 << READING_BITS), debt - self.ahead),
            _ => (self.issued & READING, debt),
        };
        let size = (1..15).find(|size| mark(plan, *size) as i64 >= beyond).unwrap_or(15);
        word.replace(self.bits, kept | size << READING_BITS).then_some(())
    }
}

/// Nothing, and then four times as long at each size.
#[inline(always)]
fn mark(plan: &FilterPlan, size: u64) -> u64 {
    if size == 0 { 0 } else { plan.least_mark << (2 * size - 2) }
}

/// Admits and charges a packet of the first rule, or else leaves it to the table.
#[inline(always)]
pub fn take(host: &impl Host, cpu: &Cpu, hash: KeyHash, size: u32) -> Option<()> {
    if cpu.shortcut_until.get() == 0 {
        return None;
    }
    let word = host.shortcut()?.cell(hash);
    let now = host.now();
    if now >= cpu.shortcut_until.get() {
        cpu.shortcut_until.set(0);
        return None;
    }
    let (plan, limits) =
        (host.bucket(host.rule(FIRST_RULE).limit_ids[0]), &host.settings().shortcut);
    let cell = Cell::read(word, limits, plan.clock.read(now));
    let cost = plan.bucket.cost(size);
    if cell.most_owed(limits) > 0 || cost > limits.most_cost {
        return None;
    }
    word.replace(cell.bits, hash.0 << TAG_SHIFT | cell.issued.wrapping_add(cost) & READING)
        .then_some(())?;
    cpu.bypassed.bump(1);
    // The sign bit, as a branch on it would be a coin toss.
    note_strangers(host, cpu, (cell.ahead + limits.absence as i64) as u64 >> 63, now);
    Some(())
}

#[inline(always)]
pub fn note_strangers(host: &impl Host, cpu: &Cpu, strangers: u64, now: u64) {
    let count = cpu.strangers.get() + strangers;
    cpu.strangers.set(count % FLOOD);
    if count >= FLOOD {
        core::hint::cold_path();
        host.renew_shortcut(now);
    }
}

/// Starts or extends the cells' upkeep in a flood, and this CPU's lease once they are warm.
#[inline(always)]
pub fn renew(host: &impl Host, now: u64) -> Option<()> {
    let (cpu, shortcut) = (host.cpu()?, host.shortcut()?);
    let since = cpu.strangers_since.get();
    cpu.strangers_since.set(now);
    // A cluster has to see every packet of a source that keeps within this node's limit.
    if now.wrapping_sub(since) > LEASE_NANOSECONDS
        || host.is_in_cluster(now)
        || host.is_changing(now)
    {
        return None;
    }
    let until = shortcut.upkeep_until.get();
    if until < now + UPKEEP_NANOSECONDS / 8 {
        shortcut.warm_at.publish(now + host.settings().shortcut.warm_up_nanoseconds);
    }
    if until < now + UPKEEP_NANOSECONDS * 3 / 4 {
        shortcut.upkeep_until.replace(until, now + UPKEEP_NANOSECONDS).then_some(())?;
    }
    (now >= shortcut.warm_at.get()).then(|| cpu.shortcut_until.set(now + LEASE_NANOSECONDS))
}
