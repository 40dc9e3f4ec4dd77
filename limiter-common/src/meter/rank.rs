//! How little is lost by forgetting a bucket. Of a full group, the highest rank is evicted.
//!
//! That is a free slot, or else the bucket that has been full the longest, or else the one with the
//! least debt as a share of its capacity. Sources that have been refused and are more than half
//! empty go last, in order of their refusals. So under `1/min`, a source that was refused 99 times
//! outlasts any crowd that is refused once each.

use super::bucket::accrued;
use crate::layout::plan::BucketPlan;

/// The rank of a bucket that has just become full. Anything lower is in debt.
pub const FULL: i64 = 1 << 32;

/// Anything lower is a debt to a limit that is enforced. Debts in a dry run rank above, and go first.
pub const ENFORCED_DEBT: i64 = -(1 << 58);

/// Keeps the rank of the worst offender far from overflow.
const MOST_DROPS: u64 = 1 << 24;

/// `drops` is how many of the source's packets have been refused.
#[inline(always)]
pub fn rank(plan: &BucketPlan, empty_at: u64, issued: u64, drops: u64) -> i64 {
    match among_its_kind(fullness(plan, empty_at, issued), drops) {
        rank @ FULL.. => rank,
        rank if plan.is_dry => rank.max(ENFORCED_DEBT),
        rank => rank - FULL + ENFORCED_DEBT,
    }
}

#[inline(always)]
fn among_its_kind(fullness: i64, drops: u64) -> i64 {
    if drops == 0 {
        fullness
    } else if fullness >= FULL {
        // An offender's counters are worth keeping for longer.
        FULL + ((fullness - FULL) >> 4)
    } else if fullness < FULL / 2 {
        // A crowd can empty its buckets, and be refused once or twice too. The more often a source
        // has been refused, the more it would gain by being forgotten.
        fullness - FULL * drops.min(MOST_DROPS) as i64
    } else {
        fullness
    }
}

/// The tokens accrued since the bucket was empty, where [`FULL`] is its capacity.
#[inline(always)]
fn fullness(plan: &BucketPlan, empty_at: u64, issued: u64) -> i64 {
    let beyond_full = accrued(empty_at, issued, 1 << 62) - plan.bucket.capacity as i64;
    let scaled = (beyond_full >> (plan.fullness_shift & 63)).clamp(-(1 << 30), 1 << 30);
    FULL + scaled.wrapping_mul(plan.fullness_factor as i64)
}
