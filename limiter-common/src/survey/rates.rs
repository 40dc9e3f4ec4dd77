//! Follows one part's usual rate, and notices a *surge* far above it.

use super::part::Part;
use crate::{
    layout::survey::{Crowd, PartRates, Sample, Survey},
    sharing::history::History,
};

/// Rates are counted in periods of about a second.
pub const PERIOD_BITS: u32 = 30;
const PERIOD: u64 = 1 << PERIOD_BITS;

/// A surge is this many times the usual rate, and at least so many packets in a period.
pub const FAR_ABOVE: u64 = 8;
pub const LEAST_SURGE: u64 = 500;

/// It lasts while it is this many times the usual rate.
pub const STILL_ABOVE: u64 = 3;

/// What has passed for about an hour is the new usual.
const LONGEST_SURGE: u64 = 3600 * PERIOD;

const AMPLIFIED_BYTES: u32 = 400;

const LONGEST_BURST: u64 = 30 * PERIOD;

/// About how long a large surge takes to be noticed.
const LEAD: u64 = PERIOD / 4;

/// By then a whole period of it has been counted.
const SETTLES_AFTER: u64 = 2 * PERIOD + LEAD;

const FRACTION_BITS: u32 = 8;

/// The usual rate closes a 64th of the gap upwards in a period, and a 4,096th downwards.
const RISE_BITS: u32 = 6;
const FALL_BITS: u32 = 12;

impl Survey {
    /// Until a whole period has been counted, nothing is known of what is usual.
    #[inline(always)]
    pub fn is_new_in(&self, period: u64) -> bool {
        period <= self.first_whole_period()
    }

    #[inline(always)]
    fn first_whole_period(&self) -> u64 {
        (self.began_at.get() >> PERIOD_BITS) + 1
    }
}

impl PartRates {
    #[inline(always)]
    pub fn usual(&self) -> u64 {
        self.usual.get() >> FRACTION_BITS
    }

    /// Gives whether the part is surging.
    #[inline(always)]
    pub fn count(&self, survey: &Survey, sample: &Sample) -> bool {
        let packets = u64::from(sample.weight);
        let now = sample.time;
        let has_passed = !sample.is(Sample::DROPPED);
        let period = now >> PERIOD_BITS;
        if period > self.period.get() {
            self.close(survey, now);
        }
        let offered = self.offered.get() + packets;
        self.offered.set(offered);
        self.passed.set(self.passed.get() + if has_passed { packets } else { 0 });
        let is_far_above = offered >= (FAR_ABOVE * self.usual()).max(LEAST_SURGE);
        // Amplified answers are no usual traffic, even if they were there from the start.
        let is_amplified = || sample.size >= AMPLIFIED_BYTES && Part::of(sample).may_be_reflected();
        if is_far_above
            && self.surge_since.get() == 0
            && (!survey.is_new_in(period) || is_amplified())
        {
            self.surge_since.set(now.saturating_sub(LEAD).max(1));
            self.peak.set(0);
        }
        self.surge_since.get() != 0
    }

    #[inline(always)]
    fn close(&self, survey: &Survey, now: u64) {
        let period = self.period.get();
        let passed = self.passed.get();
        let usual = self.usual.get();
        let idle = (now >> PERIOD_BITS).wrapping_sub(period + 1);
        let mut next = if self.surge_since.get() != 0 {
            self.after_surging(idle, now)
        } else if survey.is_new_in(period) {
            self.is_unproven.set(passed);
            // A flood may have had only part of this period, and be noticed in the next.
            if period + 1 == survey.first_whole_period() { usual } else { passed << FRACTION_BITS }
        } else if passed << FRACTION_BITS > usual {
            usual + (((passed << FRACTION_BITS) - usual) >> RISE_BITS)
        } else {
            usual - ((usual - (passed << FRACTION_BITS)) >> FALL_BITS)
        };
        if !survey.is_new_in(period) && (idle != 0 || self.offered.get() < LEAST_SURGE / 2) {
            self.is_unproven.set(0);
            next = (next << FALL_BITS) / (idle.min(u32::MAX.into()) + (1 << FALL_BITS));
        }
        self.usual.set(next);
        self.period.set(now >> PERIOD_BITS);
        self.offered.set(0);
        self.passed.set(0);
    }

    /// Gives the usual rate from now on.
    #[inline(always)]
    fn after_surging(&self, idle: u64, now: u64) -> u64 {
        let offered = self.offered.get();
        let passed = self.passed.get();
        let usual = self.usual();
        let peak = self.peak.get().max(passed);
        self.peak.set(peak);
        if idle == 0 && offered >= (STILL_ABOVE * usual).max(LEAST_SURGE / 2) {
            if now < self.surge_since.get() + LONGEST_SURGE || 2 * passed < offered {
                return self.usual.get();
            }
            self.surge_since.set(0);
            return passed << FRACTION_BITS;
        }
        let is_burst = now < self.surge_since.get() + LONGEST_BURST + idle * PERIOD;
        self.surge_since.set(0);
        // A modest burst that keeps coming back, as from a timer, soon becomes usual. A flood does not.
        let modest = usual.max(LEAST_SURGE / FAR_ABOVE);
        match is_burst && peak < 4 * FAR_ABOVE * modest {
            true => (2 * modest).min(peak).max(usual) << FRACTION_BITS,
            false => self.usual.get(),
        }
    }
}

impl Crowd {
    /// For a sample of a part that is surging, which has had `offered` packets in this period.
    #[inline(always)]
    pub fn note(&self, offered: u64, now: u64) {
        let size = self.size.get();
        let is_settled = now > self.since.get() + SETTLES_AFTER;
        // A far larger surge makes clients of those who came with the first.
        if now >= self.until.get() {
            self.first_since.set(now.saturating_sub(LEAD));
        }
        if now >= self.until.get() || (is_settled && offered >= FAR_ABOVE * size) {
            self.since.set(now.saturating_sub(LEAD));
            self.size.set(offered);
        } else if !is_settled && offered > size {
            self.size.set(offered);
        }
        // Seldom written, as every known source reads it.
        if now + PERIOD > self.until.get() {
            self.until.set(now + 2 * PERIOD);
        }
    }

    /// Whether a source that would be known has come with this surge, or with an earlier one.
    #[inline(always)]
    pub fn includes(&self, history: History, now: u64) -> bool {
        match self.since(now) {
            Some(since) if history.is_known_only_since(self.first_since.get(), now) => {
                history.is_known_only_since(since, now)
            }
            _ => history.is_of_a_surge(),
        }
    }

    /// When the crowd began to come, unless it has gone.
    #[inline(always)]
    pub fn since(&self, now: u64) -> Option<u64> {
        (now < self.until.get()).then(|| self.since.get())
    }
}
