//! The token bucket, as a pure function of one number.
//!
//! A bucket stores `empty_at`, the reading of its limit's clock at which its balance is zero. So
//! the balance is `min(capacity, issued − empty_at)`. There is no refill step, a refusal writes
//! nothing, and neither a new rate nor a new capacity touches what is stored.
//!
//! A token is a million units, a byte is a hundred, and the clock wraps at 2⁶⁴. An `empty_at` up to
//! 2⁴⁴ units ahead of it is a debt, and anything else is a full bucket. So a bucket that is left
//! for a whole lap (213 days at 1 Mpps, 42 days at 400 Gbit/s) has about one chance in a million of
//! being read as in debt.

use bytemuck::Zeroable;

use crate::layout::{counters::Tally, meter::Bucket, plan::BucketPlan, word::Word};

/// The deepest debt that a bucket can have. Anything further below zero was stored so long ago
/// that the clock has wrapped past it, and so is a full bucket.
pub const MAX_DEBT: u64 = 1 << 44;

impl Bucket {
    #[inline(always)]
    pub fn cost(&self, size: u32) -> u64 {
        self.cost_per_packet + self.cost_per_byte * u64::from(size)
    }

    /// What a bucket that is exactly full stores.
    #[inline(always)]
    pub fn full(&self, issued: u64) -> u64 {
        issued.wrapping_sub(self.capacity)
    }

    #[inline(always)]
    pub fn balance(&self, empty_at: u64, issued: u64) -> i64 {
        accrued(empty_at, issued, self.capacity)
    }

    /// The balance that admits a packet.
    #[inline(always)]
    pub fn needs(&self, cost: u64) -> i64 {
        cost.min(self.always_enough) as i64
    }
}

/// A bucket beside a packet, at one instant.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Weighing {
    /// The reading of the limit's clock.
    pub issued: u64,
    pub balance: i64,
    pub cost: u64,
    /// The balance that admits the packet.
    pub needs: i64,
}

impl Weighing {
    #[inline(always)]
    pub fn fits(&self) -> bool {
        self.balance >= self.needs
    }

    /// For a packet that has to leave `floor` in the bucket. A full bucket admits it all the same.
    #[inline(always)]
    pub fn with_floor(self, floor: i64, bucket: &Bucket) -> Self {
        Self { needs: self.needs.max((self.needs + floor).min(bucket.capacity as i64)), ..self }
    }

    /// What the bucket stores once the packet is charged.
    #[inline(always)]
    pub fn charged(&self) -> u64 {
        charged(self.balance, self.issued, self.cost)
    }
}

impl BucketPlan {
    /// For a frame that stands for so many packets.
    #[inline(always)]
    pub fn weigh(&self, empty_at: u64, now: u64, size: u32, packets: u32) -> Weighing {
        let bucket = &self.bucket;
        let issued = self.clock.read(now);
        let cost = bucket.cost(size) + bucket.cost_per_packet * u64::from(packets - 1);
        let cost = cost.min(bucket.capacity + MAX_DEBT / 2);
        Weighing {
            issued,
            balance: bucket.balance(empty_at, issued),
            cost,
            needs: bucket.needs(cost),
        }
    }

    /// The half of a tally that this bucket charges for, and what a frame adds to it.
    #[inline(always)]
    pub fn usage<'a>(&self, tally: &'a Tally, packets: u32, size: u32) -> (&'a Word, u64) {
        match self.bucket.cost_per_byte {
            0 => (&tally.packets, packets.into()),
            _ => (&tally.bytes, size.into()),
        }
    }
}

/// What the balance would be if the bucket held up to `ceiling`.
#[inline(always)]
pub fn accrued(empty_at: u64, issued: u64, ceiling: u64) -> i64 {
    let above_deepest_debt = issued.wrapping_sub(empty_at).wrapping_add(MAX_DEBT);
    above_deepest_debt.min(ceiling + MAX_DEBT).wrapping_sub(MAX_DEBT) as i64
}

/// What a bucket stores after `cost` is taken from `balance`.
#[inline(always)]
pub fn charged(balance: i64, issued: u64, cost: u64) -> u64 {
    issued.wrapping_sub(balance as u64).wrapping_add(cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIVE: Bucket =
        Bucket { capacity: 5, cost_per_packet: 2, cost_per_byte: 0, always_enough: 5 };

    #[test]
    fn the_balance_rises_with_the_clock_up_to_the_capacity() {
        let empty_at = charged(5, 100, 4);
        assert_eq!([100, 102, 104, 900].map(|issued| FIVE.balance(empty_at, issued)), [1, 3, 5, 5]);
    }

    #[test]
    fn the_balance_survives_the_clock_wrapping() {
        let empty_at = charged(5, u64::MAX, 4);
        assert_eq!(FIVE.balance(empty_at, 1), 3);
    }

    #[test]
    fn a_bucket_left_for_most_of_a_lap_is_full() {
        assert_eq!(FIVE.balance(0, u64::MAX / 4 * 3), 5);
    }

    #[test]
    fn an_earlier_reading_shows_fewer_tokens() {
        assert_eq!(FIVE.balance(charged(5, 100, 4), 90), -9);
    }
}
