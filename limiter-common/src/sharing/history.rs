//! Since when a source has been known, and what it usually sends.
//!
//! Its usual rate is a true mean, over up to an hour. So the usual rates of all sources together fit
//! in what has passed, however bots take turns to earn theirs.

use super::usage::{self, BYTES_IN_A_UNIT};

/// Time is kept in quarters of a second, or a little more.
const QUARTER_BITS: u32 = 28;

const SINCE_MASK: u64 = (1 << 20) - 1;
const MOST_QUARTERS: u64 = (1 << 14) - 1;
const MOST_PACKETS: u64 = (1 << 21) - 1;
const OF_A_SURGE: u64 = 1 << 29;

/// An age is held at this, about 20 hours, so that the clock never laps it.
const GREATEST_AGE: u64 = 1 << 18;

/// Nothing is counted during a flood but a silence this long, so that a rate cannot be saved up.
pub const LONG_SILENCE: u64 = 8_000_000_000;

/// Sizes are kept in units of this many bytes.
const SIZE_UNIT: u64 = 8;

/// From the top: when it became known (20 bits), for how long it has been counted (14), whether it
/// came with a surge (1), its packets in that time (21), and their size (8).
/// Zero is a source that an earlier release has learned.
#[derive(Clone, Copy)]
pub struct History(pub u64);

impl History {
    #[inline(always)]
    pub fn new(now: u64) -> Self {
        Self(1).known_since(now)
    }

    #[inline(always)]
    pub fn known_since(self, time: u64) -> Self {
        Self((time >> QUARTER_BITS & SINCE_MASK) << 44 | self.0 & ((1 << 44) - 1))
    }

    /// In nanoseconds.
    #[inline(always)]
    pub fn age(self, now: u64) -> u64 {
        let quarters = (now >> QUARTER_BITS).wrapping_sub(self.0 >> 44) & SINCE_MASK;
        (if self.0 == 0 { GREATEST_AGE } else { quarters.min(GREATEST_AGE) }) << QUARTER_BITS
    }

    #[inline(always)]
    pub fn is_known_only_since(self, time: u64, now: u64) -> bool {
        self.age(now) >> QUARTER_BITS < (now >> QUARTER_BITS).wrapping_sub(time >> QUARTER_BITS)
    }

    #[inline(always)]
    pub fn of_a_surge(self) -> Self {
        Self(self.0 | OF_A_SURGE)
    }

    /// Whether it has only ever passed during a surge.
    #[inline(always)]
    pub fn is_of_a_surge(self) -> bool {
        self.0 & OF_A_SURGE != 0
    }

    /// From 256 for a source that has just become known to 0 for one that has been for hours.
    #[inline(always)]
    pub fn youth(self, now: u64) -> u64 {
        let doublings = u64::from((self.age(now) >> (QUARTER_BITS + 2) | 1).ilog2());
        256 - 16 * doublings
    }

    /// With the time that has just passed counted too.
    #[inline(always)]
    pub fn after(self, elapsed: u64, now: u64) -> Self {
        let added = (now >> QUARTER_BITS) - (now.saturating_sub(elapsed) >> QUARTER_BITS);
        self.with(self.quarters() + added.min(MOST_QUARTERS), self.packets(), self.size())
            .known_since(now.wrapping_sub(self.age(now)))
    }

    #[inline(always)]
    pub fn plus(self, packets: u64, size: u32) -> Self {
        let size = u64::from(size).div_ceil(SIZE_UNIT).min(0xff);
        let mean = if self.packets() == 0 { size } else { (3 * self.size() + size + 2) / 4 };
        self.with(self.quarters(), self.packets() + packets, mean)
    }

    /// The level at which its usage would settle, if it went on as usual.
    #[inline(always)]
    pub fn usual_level(self, is_in_bytes: bool) -> u64 {
        let sixty_fourths = if is_in_bytes { self.size() * SIZE_UNIT } else { BYTES_IN_A_UNIT };
        // Two more, for the time since its last visit.
        usage::level_at(self.packets() * sixty_fourths * 4 / (self.quarters() + 2))
    }

    pub fn usual_packets_per_second(self) -> f64 {
        self.packets() as f64 * 1e9 / ((self.quarters() + 2) << QUARTER_BITS) as f64
    }

    /// Halves both counts if either is too large, which forgets the oldest time.
    #[inline(always)]
    fn with(self, quarters: u64, packets: u64, size: u64) -> Self {
        let shift = u32::from(quarters > MOST_QUARTERS || packets > MOST_PACKETS);
        let counts =
            (quarters >> shift).min(MOST_QUARTERS) << 22 | (packets >> shift).min(MOST_PACKETS);
        Self(self.0 >> 44 << 44 | self.0 & OF_A_SURGE | counts << 8 | size)
    }

    #[inline(always)]
    fn quarters(self) -> u64 {
        self.0 >> 30 & MOST_QUARTERS
    }

    #[inline(always)]
    fn packets(self) -> u64 {
        self.0 >> 8 & MOST_PACKETS
    }

    #[inline(always)]
    fn size(self) -> u64 {
        self.0 & 0xff
    }
}
