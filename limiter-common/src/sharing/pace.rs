//! Shares one level of the tree among its children.
//!
//! Busy children drain at one pace, in proportion to their weights. Any order of service that keeps a
//! link just full has the same mean wait as a plain queue. So the pace is slowed while the children's
//! backlogs are shorter than their parent's, and quickened while they are longer. Neither depends on
//! the paces of other levels, or on how soon a sender reacts.

use crate::meter::backlog::{FULL_PACKET, time_of};

/// The weight of children that are all equal. A weight is a pace, so less is more.
pub const EQUAL: u64 = 1 << 24;

/// A full packet then takes 12 s.
pub const SLOWEST_PACE: u64 = 1 << 39;

/// After so many nanoseconds with no packet near its limit, a level starts afresh.
pub const FORGOTTEN_AFTER: u64 = 256_000_000;

/// In nanoseconds: a lead of this much slows the pace by about a half.
const RESPONSE: u64 = 16_000_000;

const ONE: u64 = 1 << 32;

#[derive(Clone, Copy)]
pub struct Steering {
    /// The weight of a child that would get all of its parent's rate, as a logarithm.
    pub divisor: u64,
    /// The mean by which the parent's backlog has lately been longer than its children's.
    pub lead: i64,
}

/// One packet, as a parent and its child saw it. Times are in nanoseconds.
pub struct Observation {
    pub lead: i64,
    /// The time of the parent's that it stands for.
    pub span: u64,
    pub weight: u64,
    pub pace_of_parent: u64,
    pub pace_of_child: u64,
    pub is_child_held: bool,
}

impl Steering {
    #[inline(always)]
    pub fn for_one_child(weight: u64) -> Self {
        let scaled = weight.min(SLOWEST_PACE) << 17;
        let exponent = u64::from((scaled | 1 << 16).ilog2()) - 16;
        Self { divisor: exponent * ONE + ((scaled >> exponent & 0xffff) << 16), lead: 0 }
    }

    /// The pace of a child's share.
    #[inline(always)]
    pub fn share(self, pace_of_parent: u64, weight: u64) -> u64 {
        ((pace_of_parent * self.parts(weight).clamp(1 << 8, 1 << 24)) >> 8).min(SLOWEST_PACE)
    }

    /// How many times as fast as the child its parent is, in 256ths.
    #[inline(always)]
    fn parts(self, weight: u64) -> u64 {
        let divisor = (1 << 16 | self.divisor >> 16 & 0xffff) << (self.divisor >> 32 & 63) >> 8;
        (weight.min(SLOWEST_PACE) << 17).checked_div(divisor).unwrap_or(0)
    }

    #[inline(always)]
    pub fn after(self, seen: &Observation) -> Self {
        // A child's backlog shows a new pace only with its next packet, and no one packet may sway it much.
        let slowest = (2 * seen.pace_of_child).max(24 * seen.pace_of_parent);
        let response = RESPONSE.max(time_of(FULL_PACKET, slowest));
        let lead = seen.lead.clamp(-4 * response as i64, 4 * response as i64);
        let part =
            ((2 * seen.span.min(response / 4)) << 24).checked_div(response).unwrap_or(0) as i64;
        let change = ((lead - self.lead) * part + (1 << 23)) >> 24;
        let error = change + ((lead * part + (1 << 26)) >> 27);
        let step =
            (error.unsigned_abs().min(response / 2) << 28).checked_div(response).unwrap_or(0) << 4;
        let parts = self.parts(seen.weight);
        let divisor = if parts < 1 << 8 && seen.is_child_held {
            Self::for_one_child(seen.weight).divisor
        } else if error > 0 && parts < 1 << 24 {
            self.divisor.saturating_sub(step)
        } else if error < 0 && parts > 1 << 8 {
            self.divisor + step
        } else {
            self.divisor
        };
        Self { divisor, lead: self.lead + change }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_child_gets_all_and_a_lighter_one_its_part() {
        for weight in [1300, EQUAL, 5_243_001, 1 << 36] {
            let steering = Steering::for_one_child(weight);
            assert_eq!(
                [weight / 2, weight, 3 * weight].map(|child| steering.share(1000, child)),
                [1000, 1000, 3000]
            );
        }
    }
}
