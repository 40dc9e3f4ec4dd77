//! Counts the recent packets of sources that are not known.
//!
//! A forged address sends once, an honest client retries, and a bot never stops. So the three fall
//! in different classes, even when every header agrees.

use crate::{layout::key::KeyHash, opaque::opaque};

/// A word holds three entries, the latest lowest. From the top of each: a tag (11 bits), the period
/// of its last packet (3), and a count (7).
const ENTRY_BITS: u32 = 21;
const ENTRY: u64 = (1 << ENTRY_BITS) - 1;
const MOST_COUNT: u64 = 127;

/// A source is forgotten after so many periods of about a second.
const PERIODS_KEPT: u64 = 4;

/// From this class on, a source sends over a dozen packets a second.
pub const BUSY: u32 = 5;

/// From this class on, it has done more than to retry.
pub const STAYING: u32 = 3;

/// The word with this packet counted, and the class of its source before it. `is_counted` says
/// that an earlier hook has counted it already.
#[inline(always)]
pub fn count(word: u64, hash: KeyHash, is_counted: bool, now: u64) -> (u64, u32) {
    let tag = hash.0 >> 21 & 0x7ff;
    let period = now >> 30 & 7;
    let [first, second, third] = [0, 1, 2].map(|place| word >> (place * ENTRY_BITS) & ENTRY);
    let (own, others) = if first >> 10 == tag {
        (first, second | third << ENTRY_BITS)
    } else if second >> 10 == tag {
        (second, first | third << ENTRY_BITS)
    } else {
        (if third >> 10 == tag { third } else { 0 }, first | second << ENTRY_BITS)
    };
    let stored = own & MOST_COUNT;
    let elapsed = period.wrapping_sub(own >> 7) & 7;
    // It halves in each period, but a retry still counts as one after a pause.
    let count = if own == 0 || elapsed >= PERIODS_KEPT {
        0
    } else {
        (stored >> elapsed).max(stored.min(3))
    };
    let count = count.saturating_sub(is_counted.into());
    let entry = tag << 10 | period << 7 | (count + 1).min(MOST_COUNT);
    (others << ENTRY_BITS | entry, class_of(opaque(count)))
}

/// Whether the count of the source that was counted last can rise no further.
#[inline(always)]
pub fn is_at_most(word: u64) -> bool {
    word & MOST_COUNT == MOST_COUNT
}

#[inline(always)]
fn class_of(count: u64) -> u32 {
    // With no branch, which a flood would make a coin toss.
    let has_reached = |least: u64| opaque(opaque((least - 1).wrapping_sub(count)) >> 63) as u32;
    const FIRST_COUNTS: [u64; 7] = [1, 2, 3, 8, 20, 48, 96];
    FIRST_COUNTS.into_iter().map(has_reached).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classes(packets: impl Iterator<Item = (u64, u64)>) -> impl Iterator<Item = u32> {
        packets.scan(0, |word, (source, milliseconds)| {
            let class;
            (*word, class) = count(*word, KeyHash(source << 21), false, milliseconds * 1_000_000);
            Some(class)
        })
    }

    #[test]
    fn retries_are_counted_among_two_other_sources_and_forgotten_after_seconds() {
        let packets = [(1, 0), (2, 1), (3, 2), (1, 400), (4, 500), (1, 1200), (2, 1300), (1, 6000)];
        assert!(classes(packets.into_iter()).eq([0, 0, 0, 1, 0, 2, 0, 0]));
    }

    #[test]
    fn a_steady_source_settles_in_the_classes_of_its_rate() {
        for (per_second, expected) in [(1, 3..=3), (10, 4..=5), (30, 5..=6), (200, 6..=7)] {
            let packets = (0..10 * per_second).map(|packet| (1, packet * 1000 / per_second));
            assert!(
                classes(packets)
                    .skip(5 * per_second as usize)
                    .all(|class| expected.contains(&class))
            );
        }
    }
}
