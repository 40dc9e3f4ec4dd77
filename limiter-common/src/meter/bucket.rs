//! The token bucket, as a pure function of one word.
//!
//! The word is the reading of the limit's clock at which the balance is zero, so the balance is
//! `min(capacity, issued − word)`. There is no refill step, a refusal writes nothing, and neither
//! a new rate nor a new capacity touches the word.

use bytemuck::{Pod, Zeroable};

/// The deepest debt that a word can express. Anything further below zero is a word so old that
/// the clock has wrapped past it, and so a full bucket.
pub const MAX_DEBT: u64 = 1 << 44;

/// Every quantity is in the limit's own fixed-point units.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Bucket {
    pub capacity: u64,
    pub cost_per_packet: u64,
    pub cost_per_byte: u64,
    /// The balance that admits a packet of any cost. It is the capacity in a strict bucket, as a
    /// larger packet could otherwise never pass, and the least unit in a loose one.
    pub always_enough: u64,
}

impl Bucket {
    #[inline(always)]
    pub fn cost(&self, size: u32) -> u64 {
        self.cost_per_packet + self.cost_per_byte * u64::from(size)
    }

    /// The word of a bucket that is exactly full.
    #[inline(always)]
    pub fn full(&self, issued: u64) -> u64 {
        issued.wrapping_sub(self.capacity)
    }

    #[inline(always)]
    pub fn balance(&self, word: u64, issued: u64) -> i64 {
        accrued(word, issued, self.capacity)
    }

    /// The balance that admits a packet.
    #[inline(always)]
    pub fn needs(&self, cost: u64) -> i64 {
        cost.min(self.always_enough) as i64
    }
}

/// What the balance would be if the bucket held up to `ceiling`.
#[inline(always)]
pub fn accrued(word: u64, issued: u64, ceiling: u64) -> i64 {
    let above_deepest_debt = issued.wrapping_sub(word).wrapping_add(MAX_DEBT);
    above_deepest_debt.min(ceiling + MAX_DEBT).wrapping_sub(MAX_DEBT) as i64
}

/// The word after `cost` is taken from `balance`.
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
        let word = charged(5, 100, 4);
        assert_eq!([100, 102, 104, 900].map(|issued| FIVE.balance(word, issued)), [1, 3, 5, 5]);
    }

    #[test]
    fn the_balance_survives_the_clock_wrapping() {
        let word = charged(5, u64::MAX, 4);
        assert_eq!(FIVE.balance(word, 1), 3);
    }

    #[test]
    fn a_word_left_for_most_of_a_lap_is_a_full_bucket() {
        assert_eq!(FIVE.balance(0, u64::MAX / 4 * 3), 5);
    }

    #[test]
    fn an_earlier_reading_shows_fewer_tokens() {
        assert_eq!(FIVE.balance(charged(5, 100, 4), 90), -9);
    }
}
