//! Steers the shares of a total that delays.
//!
//! Every sender is held to one pace, which is slowed while the total is in debt and quickened while
//! it has tokens. Senders that want less are never held, so what they leave goes to the others.

use crate::layout::queueing::QueuePlan;

/// What a sender that has paused may catch up on, unless two packets take longer.
const CREDIT_NANOSECONDS: u64 = 10_000_000;

/// Newcomers wait together, and have at least one part in so many of the rate.
const NEWCOMERS_PART: u64 = 8;

/// The pace changes by one part in so many for each period of debt: 1% for a millisecond that is new,
/// and a sixteenth of that for one that remains. That is stable up to round trips of about 20 periods.
const NEW_DEBT_WEIGHT: i64 = 16;
const GAIN: u64 = 200;

/// The step, as a part of the pace, where the debt does not tell how far off it is.
const BLIND_STEP: u64 = 16;

/// Without packets for so many periods, the last pace says nothing of today's senders.
const IDLE_PERIODS: u64 = 32;

/// Keeps a pace within 52 bits.
const MOST_SPREAD: u64 = 1 << 13;

/// What has happened since the last adjustment. Times are in nanoseconds.
pub struct Period {
    pub elapsed: u64,
    /// The total's backlog, or minus the time that its tokens are worth.
    pub debt: i64,
    pub earlier_debt: i64,
    /// How long ago a packet last waited for its share.
    pub since_held: u64,
}

impl QueuePlan {
    /// The next pace of the slowest plan's share, where zero holds nobody. The fastest plan is `spread`
    /// times as fast.
    #[inline(always)]
    pub fn steer(&self, pace: u64, period: &Period, spread: u64) -> u64 {
        // A little debt keeps the link full, and is no longer than the senders' own backlogs.
        let excess = period.debt - (self.period * 3 / 8).min(self.max_delay / 4) as i64;
        if pace == 0 || period.elapsed > IDLE_PERIODS * self.period {
            return if excess > 0 { self.pace } else { 0 };
        }
        let next = if period.debt <= -(self.slack as i64) {
            pace - pace / BLIND_STEP
        } else if excess > 0 && period.since_held > 3 * self.period {
            // Until the fastest plan's share is less than the total, the pace may be far too quick.
            pace + if pace < self.pace * spread && spread > 1 {
                pace / 4
            } else {
                pace / BLIND_STEP
            }
        } else {
            let error = NEW_DEBT_WEIGHT * (period.debt - period.earlier_debt) + excess;
            let part = (error.unsigned_abs() << 12).checked_div(GAIN * self.period).unwrap_or(0);
            let step = (pace * part.min(1 << 10)) >> 12;
            if error > 0 { pace + step } else { pace - step }
        };
        if next < self.pace / 2 { 0 } else { next.min(self.slowest_pace * spread.min(MOST_SPREAD)) }
    }

    #[inline(always)]
    pub fn pace_of_newcomers(&self, pace: u64) -> u64 {
        pace.min(NEWCOMERS_PART * self.pace)
    }
}

/// `full` is the time that a full packet takes at the sender's pace.
#[inline(always)]
pub fn credit(full: u64) -> u64 {
    CREDIT_NANOSECONDS.max(2 * full)
}

/// The pace of a share that is in proportion to its plan, given that of the slowest plan's share.
#[inline(always)]
pub fn weighted(pace: u64, plan: u64, slowest_plan: u64) -> u64 {
    // The pace of a plan has up to 36 bits, so neither product overflows.
    match pace >> 39 {
        0 => ((pace >> 4) * (plan << 27).checked_div(slowest_plan).unwrap_or(0)) >> 23,
        _ => ((pace << 10).checked_div(slowest_plan).unwrap_or(0) * plan) >> 10,
    }
}
