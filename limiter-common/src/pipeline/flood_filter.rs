//! Admits a flood of new sources without the table. docs/architecture.md has a worked example.
//!
//! A small array of cells stays in the CPU's cache. Each cell knows a reading of the limit's clock
//! by which every source that hashes to it has a full bucket. Past that reading, a packet is admitted
//! and its debt is written in the cell. Before it, the packet goes to the table, and takes along any
//! debt of its own. Verdicts are therefore those that the table alone would give.

use super::{Host, Progress, Work};
use crate::layout::{
    cpu::Cpu,
    flood_filter::FilterPlan,
    key::KeyHash,
    plan::{BucketPlan, FIRST_RULE},
};

const READING_BITS: u32 = 38;
const READING: u64 = (1 << READING_BITS) - 1;
const MARGIN: u64 = 15 << READING_BITS;
const TAG_SHIFT: u32 = READING_BITS + 4;

/// A bucket's debt, and a second of its rate, have to be small beside a lap of a cell's reading.
pub const MOST_UNITS: u64 = 1 << (READING_BITS - 4);

/// The longest debt that a cell takes on.
pub const LONGEST_DEBT_NANOSECONDS: u64 = 20_000_000;

/// A *stranger* is a source that is new, or has had a full bucket for this long. It is a flood when
/// one CPU sees [`FLOOD`] of them in as little time, which a few busy sources never cause.
pub const STRANGER_NANOSECONDS: u64 = 10_000_000;
const FLOOD: u64 = 2048;

/// When the filter opens (high 32 bits) and closes (low 32), in periods of about 17 ms.
///
/// From the first sign of a flood until it closes, every debt that goes into the table is covered
/// by a cell. It opens once the debts from before that have run out.
#[derive(Clone, Copy)]
struct Schedule(u64);

impl Schedule {
    /// It closes about two seconds after the last sign of a flood.
    const LINGER: u32 = 120;
    /// It admits nothing for so long before it closes that every debt in a cell has run out.
    const DRAIN: i32 = 3;

    #[inline(always)]
    fn period(nanoseconds: u64) -> u32 {
        (nanoseconds >> 24) as u32
    }

    #[inline(always)]
    fn periods_left(self, now: u64) -> i32 {
        (self.0 as u32).wrapping_sub(Self::period(now)) as i32
    }

    #[inline(always)]
    fn is_open(self, now: u64) -> bool {
        Self::period(now).wrapping_sub((self.0 >> 32) as u32) as i32 >= 0
            && self.periods_left(now) > Self::DRAIN
    }

    #[inline(always)]
    fn renewed(self, now: u64, warm_up: u64) -> Self {
        let opens = match self.0 {
            0 => Self::period(now + warm_up).wrapping_add(1),
            running => (running >> 32) as u32,
        };
        Self(u64::from(opens) << 32 | u64::from(Self::period(now).wrapping_add(Self::LINGER)))
    }
}

/// From the top: a source's tag (22 bits), the size of a margin (4), a reading (38).
///
/// The tagged source is full at the reading. Every other source is full a margin later.
#[derive(Clone, Copy)]
struct Cell {
    bits: u64,
    /// How far its reading is ahead of the clock.
    ahead: i64,
}

impl Cell {
    #[inline(always)]
    fn new(bits: u64, plan: &FilterPlan, issued: u64) -> Self {
        let behind_horizon = issued.wrapping_add(plan.horizon).wrapping_sub(bits) & READING;
        Self { bits, ahead: plan.horizon as i64 - behind_horizon as i64 }
    }

    /// The most that any of its sources owes.
    #[inline(always)]
    fn most_owed(self, plan: &FilterPlan) -> i64 {
        self.ahead + margin(plan, (self.bits & MARGIN) >> READING_BITS)
    }

    /// What this source owes that the table may not know of.
    #[inline(always)]
    fn owed_by(self, plan: &FilterPlan, hash: KeyHash) -> i64 {
        let is_tagged = (self.bits ^ hash.0 << TAG_SHIFT) >> TAG_SHIFT == 0;
        if is_tagged && self.ahead <= plan.most_cost as i64 { self.ahead.max(0) } else { 0 }
    }

    /// The cell with a margin that covers `debt`.
    #[inline(always)]
    fn covering(self, plan: &FilterPlan, debt: i64, issued: u64) -> u64 {
        let (kept, beyond) = match self.ahead {
            1.. => (self.bits & !MARGIN, debt - self.ahead),
            _ => (issued & READING, debt),
        };
        let size = (1..15).find(|size| margin(plan, *size) >= beyond).unwrap_or(15);
        kept | size << READING_BITS
    }
}

/// Nothing at size zero, and then four times as much at each size.
#[inline(always)]
fn margin(plan: &FilterPlan, size: u64) -> i64 {
    if size == 0 { 0 } else { (plan.least_margin << (2 * size - 2)) as i64 }
}

/// The cells count in one limit's units, so they serve the first rule or none.
#[inline(always)]
pub(super) fn serves(host: &impl Host, rule: u32) -> bool {
    host.settings().flood_filter.most_cost != 0 && rule == FIRST_RULE
}

/// Whether this rule's debts have to be covered by cells.
#[inline(always)]
pub(super) fn is_in_flood(host: &impl Host, rule: u32) -> bool {
    serves(host, rule) && host.flood_filter().is_some_and(|filter| filter.schedule.get() != 0)
}

/// Charges a packet to its cell, or else leaves it to the table.
#[inline(always)]
pub(super) fn admits(host: &impl Host, cpu: &Cpu, work: &Work) -> bool {
    serves(host, work.rule) && charge_cell(host, cpu, work).is_some()
}

#[inline(always)]
fn charge_cell(host: &impl Host, cpu: &Cpu, work: &Work) -> Option<()> {
    let filter = host.flood_filter()?;
    (filter.schedule.get() != 0).then_some(())?;
    let now = host.now();
    let (word, hash, size) = (filter.cell(work.hash), work.hash, work.packet.origin.size);
    // Read at once, so that the rest overlaps the wait for it.
    let bits = word.get();
    let schedule = Schedule(filter.schedule.get());
    (schedule.0 != 0 && schedule.is_open(now) && !is_paused(host, now)?).then_some(())?;

    let (plans, limits) = (host.plans(), &host.settings().flood_filter);
    let plan = plans.bucket(plans.rule(FIRST_RULE).limit_ids[0]);
    let (issued, cost) = (plan.clock.read(now), plan.bucket.cost(size));
    let cell = Cell::new(bits, limits, issued);
    (cell.most_owed(limits) <= 0 && cost <= limits.most_cost).then_some(())?;
    word.replace(cell.bits, hash.0 << TAG_SHIFT | issued.wrapping_add(cost) & READING)
        .then_some(())?;
    cpu.bypassed.bump(1);
    // One if the cell had long been clear. The sign bit says so, where a branch would be a coin toss.
    note_strangers(host, cpu, (cell.ahead + limits.absence as i64) as u64 >> 63, now);
    Some(())
}

/// A cluster has to count every packet, and a change of policy would lose the debts in the cells.
#[inline(always)]
fn is_paused(host: &impl Host, now: u64) -> Option<bool> {
    let control = host.control()?;
    Some(now < control.cluster.until.get() || now < control.changing_until.get())
}

/// Notes the packet's cell for [`tend`].
#[inline(always)]
pub(super) fn read_cell(host: &impl Host, work: &mut Work) {
    work.is_in_flood = is_in_flood(host, work.rule);
    if work.is_in_flood
        && let Some(filter) = host.flood_filter()
    {
        work.cell = filter.cell(work.hash).get();
    }
}

/// For a packet that is about to be charged in the table: moves its source's debt there, and makes
/// its cell cover the new one.
#[inline(always)]
pub(super) fn tend(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (plan, limits, filter) =
        (work.plan(host), &host.settings().flood_filter, host.flood_filter()?);
    let (empty_at, issued) = (work.charges[0].ticket.empty_at(), plan.clock.read(work.now));
    note_if_stranger(host, plan, empty_at, issued, work.now);
    if !work.is_in_flood {
        return Some(Progress::Continue);
    }
    let schedule = Schedule(filter.schedule.get());
    if schedule.periods_left(work.now) <= 0 {
        filter.schedule.replace(schedule.0, 0);
    }

    let (cell, capacity) = (Cell::new(work.cell, limits, issued), plan.bucket.capacity as i64);
    let ceiling = capacity - cell.owed_by(limits, work.hash);
    work.charges[0].ceiling = ceiling;
    let balance = plan.bucket.balance(empty_at, issued).min(ceiling);
    let debt = capacity - balance + plan.bucket.cost(work.packet.origin.size) as i64;
    let is_covered = cell.most_owed(limits) >= debt
        || filter.cell(work.hash).replace(cell.bits, cell.covering(limits, debt, issued));
    (is_covered || work.is_last_attempt()).then_some(Progress::Continue)
}

#[inline(always)]
pub(super) fn note_if_stranger(
    host: &impl Host,
    plan: &BucketPlan,
    empty_at: u64,
    issued: u64,
    now: u64,
) {
    if plan.bucket.balance(empty_at, issued) != plan.bucket.capacity as i64 {
        return;
    }
    // A bucket that has only just been claimed has not overflowed at all.
    let overflow = issued.wrapping_sub(empty_at) - plan.bucket.capacity;
    if (overflow == 0 || overflow > host.settings().flood_filter.absence)
        && let Some(cpu) = host.cpu()
    {
        note_strangers(host, cpu, 1, now);
    }
}

#[inline(always)]
fn note_strangers(host: &impl Host, cpu: &Cpu, strangers: u64, now: u64) {
    let count = cpu.strangers.get() + strangers;
    cpu.strangers.set(count % FLOOD);
    if count >= FLOOD {
        core::hint::cold_path();
        renew_if_flooded(host, cpu, now);
    }
}

#[inline(always)]
fn renew_if_flooded(host: &impl Host, cpu: &Cpu, now: u64) -> Option<()> {
    let since = cpu.strangers_since.get();
    cpu.strangers_since.set(now);
    (now.wrapping_sub(since) <= STRANGER_NANOSECONDS && !is_paused(host, now)?).then_some(())?;
    let word = &host.flood_filter()?.schedule;
    let schedule = Schedule(word.get());
    let renewed = schedule.renewed(now, host.settings().flood_filter.warm_up_nanoseconds);
    (renewed.0 == schedule.0 || word.replace(schedule.0, renewed.0)).then_some(())
}
