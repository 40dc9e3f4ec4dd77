//! A packet's *floor* is the balance that it has to leave in a shared bucket.
//!
//! The more its sender has lately been given, the higher its floor. So an overrun bucket hovers at
//! the floor of the largest senders, which share what is left equally, and every smaller one passes.
//! Known sources have the lowest part of the depth, and the others the next quarter.
//!
//! Near its usual rate, a source's floor is lower the longer it has been known. Under a total in
//! bytes, known sources' floors are three times as far apart, so that a download's bursts do not
//! hide who has had more.

use super::usage::{LEVEL_BITS, ONE};
use crate::layout::sharing::FloorPlan;

/// Levels are compared in 256ths of a doubling.
pub const STEP_SHIFT: u32 = LEVEL_BITS - 8;

/// Up to 1.4 times its usual rate a source is as usual, and from there up to four times it is near that.
const AS_USUAL: u64 = ONE / 2;
const NEAR_USUAL: u64 = 3 * ONE / 2;

impl FloorPlan {
    /// Sources near their `usual` level go first: the nearest, and those with the least `youth`, which
    /// is up to 256. What they leave is shared equally.
    #[inline(always)]
    pub fn for_known(&self, level: u64, usual: u64, youth: u64) -> u64 {
        let excess = level.saturating_sub(usual.min(self.most_usual) + AS_USUAL);
        match excess < NEAR_USUAL {
            true => ((excess * 256 / NEAR_USUAL + youth) * self.usual_depth) >> 9,
            false => self.usual_depth + self.steps_to(level) * self.known_step,
        }
    }

    /// `level` is that of the packet's signature, and `together` that of its whole class. The class
    /// weighs more, or a flood could hide by spreading over many signatures. A class that has less
    /// than its guaranteed part has no floor, or known sources could keep every newcomer out.
    #[inline(always)]
    pub fn for_unknown(&self, level: u64, together: u64) -> u64 {
        match together < self.guaranteed_level {
            true => 0,
            false => {
                self.known_depth + self.steps_to((3 * together + level) / 4) * self.unknown_step
            }
        }
    }

    /// The balance from which a bucket is far from being overrun.
    #[inline(always)]
    pub fn nearly_full(&self, capacity: u64) -> i64 {
        capacity as i64 - (self.depth >> 2) as i64
    }

    /// Whether a class is held at its guaranteed part, and so asks for more than that.
    #[inline(always)]
    pub fn is_at_guarantee(&self, together: u64) -> bool {
        together.abs_diff(self.guaranteed_level) < ONE / 4
    }

    /// In a subnet's bucket, where known sources have no floor.
    #[inline(always)]
    pub fn for_unknown_in_subnet(&self, together: u64) -> u64 {
        if together < self.guaranteed_level { 0 } else { self.depth / 4 }
    }

    #[inline(always)]
    fn steps_to(&self, level: u64) -> u64 {
        level.min(self.top_level).saturating_sub(self.bottom_level) >> STEP_SHIFT
    }
}
