//! How much memory goes to known sources, and to telling a client's retry from a flood.

use limiter_common::layout::sharing::{KnownLine, MOST_LINES};
use serde::{Deserialize, Serialize};

/// An entry and a history for each of its sources, and its word of the filter.
const LINE_BYTES: u64 = 2 * size_of::<KnownLine>() as u64 + WORD_BYTES;
const WORD_BYTES: u64 = 8;

const FEWEST_LINES: u32 = 1 << 12;
const FEWEST_WORDS: u32 = 1 << 16;

/// With the survey, that stays within 256 MiB.
const MOST_UNASKED: u64 = 250 << 20;

/// A megabit carries 1,488 of the smallest frames a second. With 1.7 words for each, 99% of clients
/// are still remembered at their third try.
const WORDS_FOR_A_MEGABIT: u64 = 2530;

/// For a program that has no device.
const USUAL_MEGABITS: u64 = 1000;

/// Part of the pinned format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FloodMemory {
    pub known_lines: u32,
    /// Only a policy with a fairly shared limit has them.
    pub recent_words: u32,
}

/// What format 4 had. It kept its recent sources elsewhere.
impl Default for FloodMemory {
    fn default() -> Self {
        Self { known_lines: MOST_LINES, recent_words: 0 }
    }
}

impl FloodMemory {
    pub const LEAST_BYTES: u64 = 2 << 20;
    pub const MOST_BYTES: u64 = 4 << 30;

    pub fn is_of_format_4(&self) -> bool {
        *self == Self::default()
    }

    pub fn for_table(max_sources: u32) -> Self {
        Self::for_link(max_sources, USUAL_MEGABITS, u64::MAX)
    }

    /// It takes at most a 128th of the host's `memory` for known sources, and a 32nd for the rest.
    pub fn for_link(max_sources: u32, megabits: u64, memory: u64) -> Self {
        let known_lines = lines_within(max_sources, memory / 128);
        let room = (MOST_UNASKED - u64::from(known_lines) * LINE_BYTES).min(memory / 32);
        let words = (megabits * WORDS_FOR_A_MEGABIT).min(room / WORD_BYTES);
        Self { known_lines, recent_words: (words as u32).max(FEWEST_WORDS) }
    }

    pub fn of_size(max_sources: u32, bytes: u64) -> Self {
        let known_lines = lines_within(max_sources, bytes / 4);
        let words = (bytes - u64::from(known_lines) * LINE_BYTES) / WORD_BYTES;
        Self { known_lines, recent_words: words as u32 }
    }

    /// With so many, well under 1% find their line full.
    pub fn known_sources(self) -> u64 {
        u64::from(self.known_lines) * 1_000_000 / u64::from(MOST_LINES)
    }

    pub fn known_bytes(self) -> u64 {
        u64::from(self.known_lines) * LINE_BYTES
    }

    pub fn recent_bytes(self) -> u64 {
        u64::from(self.recent_words) * WORD_BYTES
    }

    /// The forged packets a second among which a client's retries are still told apart.
    pub fn outlasted_rate(self) -> f64 {
        f64::from(self.recent_words) * 1488.0 / WORDS_FOR_A_MEGABIT as f64
    }
}

fn lines_within(max_sources: u32, bytes: u64) -> u32 {
    let wanted = u64::from(max_sources) * 3 / 2;
    (wanted.min(bytes / LINE_BYTES).min(MOST_LINES.into()) as u32).max(FEWEST_LINES)
}

#[test]
fn a_small_host_pays_little_and_no_link_costs_more_than_the_most() {
    let mebibytes = |megabits, memory: u64| {
        let chosen = FloodMemory::for_link(1 << 18, megabits, memory << 20);
        (chosen.known_bytes() + chosen.recent_bytes()) >> 20
    };
    assert_eq!([(100, 512), (1000, 1024)].map(|(link, host)| mebibytes(link, host)), [5, 27]);
    assert_eq!([10_000, 400_000].map(|link| mebibytes(link, 1 << 20)), [244, 250]);
}
