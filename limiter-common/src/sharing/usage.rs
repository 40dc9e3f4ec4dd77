//! How much a sender has lately been given, in one number that needs no upkeep.
//!
//! A usage is a count that halves about once a second. Its *level* is the logarithm of that count,
//! and so falls by one in the same time. What is stored is the moment at which the level reaches zero.

/// Fractional bits of a level. A whole level is also 2³⁰ ns.
pub const LEVEL_BITS: u32 = 20;
pub const ONE: u64 = 1 << LEVEL_BITS;

pub const BITS: u32 = 38;
const MASK: u64 = (1 << BITS) - 1;

/// A moment that is further ahead than this was stored a lap of 78 hours ago.
const HIGHEST_LEVEL: u64 = 40 * ONE;

/// Under a limit in bytes, usage counts in units of this many.
pub const BYTES_IN_A_UNIT: u64 = 64;

#[derive(Clone, Copy)]
pub struct Usage(pub u64);

impl Usage {
    /// A level of zero that has only just been reached.
    #[inline(always)]
    pub fn none_at(now: u64) -> Self {
        Self(now >> (30 - LEVEL_BITS) & MASK)
    }

    #[inline(always)]
    pub fn level(self, now: u64) -> u64 {
        let ahead = self.0.wrapping_sub(Self::none_at(now).0) & MASK;
        if ahead < HIGHEST_LEVEL { ahead } else { 0 }
    }

    /// Nanoseconds since its level reached zero.
    #[inline(always)]
    pub fn idle_for(self, now: u64) -> u64 {
        let behind = Self::none_at(now).0.wrapping_sub(self.0) & MASK;
        if behind > MASK - HIGHEST_LEVEL { 0 } else { behind << (30 - LEVEL_BITS) }
    }

    /// With more added to its count, in 64ths of a unit.
    #[inline(always)]
    pub fn plus(self, sixty_fourths: u64, now: u64) -> Self {
        let level = self.level(now);
        // Along one straight line the count falls at one speed, so senders of different rates could
        // settle at the same level. Adding less towards the line's top makes up for that.
        let added = sixty_fourths * ((ONE - (level & (ONE - 1)) / 2) >> 6);
        // A small step keeps its size past the end of a line, or a steady sender would stick there.
        let step = added >> (level >> LEVEL_BITS & 63);
        let next = if step < ONE / 4 { level + step } else { level_of(count_at(level) + added) };
        Self((Self::none_at(now).0 + next) & MASK)
    }
}

/// The level at which a sender of so many units a second settles.
pub fn steady_level(units_per_second: f64) -> u64 {
    let count = 1.0 + units_per_second * (1u64 << 30) as f64 / 1e9;
    level_of((count * ONE as f64) as u64)
}

/// The level that each packet of a steady sender finds, at so many 64ths of a unit in 2³⁰ ns.
#[inline(always)]
pub fn level_at(sixty_fourths: u64) -> u64 {
    level_of((sixty_fourths * (ONE >> 6)).max(ONE))
}

/// Two to the power of `level`, with straight lines between the whole powers.
#[inline(always)]
fn count_at(level: u64) -> u64 {
    (ONE | level & (ONE - 1)) << (level >> LEVEL_BITS & 63)
}

/// The inverse of [`count_at`].
#[inline(always)]
fn level_of(count: u64) -> u64 {
    let whole = u64::from((count | ONE).ilog2() - LEVEL_BITS);
    whole << LEVEL_BITS | count >> whole & (ONE - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_steady_sender_settles_within_half_a_level_of_its_rate() {
        for rate in [10, 100, 1000, 100_000] {
            let times = (0..10 * rate).map(|packet| packet * SECOND / rate);
            let usage = times.fold(Usage(0), |usage, now| usage.plus(64, now));
            assert!(
                usage.level(10 * SECOND).abs_diff(steady_level(rate as f64)) < ONE / 2,
                "{rate}"
            );
        }
    }

    #[test]
    fn a_silent_sender_falls_to_zero_and_then_ages() {
        let usage = Usage(0).plus(7 * 64, 0);
        assert_eq!([0, 1 << 30, 5 << 30].map(|now| usage.level(now)), [3 * ONE, 2 * ONE, 0]);
        assert_eq!([1 << 30, 5 << 30].map(|now| usage.idle_for(now)), [0, 2 << 30]);
    }
}
