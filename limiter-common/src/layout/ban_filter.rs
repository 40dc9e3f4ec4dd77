//! A bitmap that rules out a ban for nearly every source that has none.
//!
//! IPv4 has a bit for each /24, and one for each /16, which stays in the cache during a forged
//! flood. An IPv6 ban is rounded down to a *level*, which is a multiple of 16 bits up to /64, and
//! hashed to two bits of one word. Bits are only cleared when the whole is rebuilt.

use bytemuck::Zeroable;

use super::{
    key::{Address, stir},
    word::Word,
};

const IPV4_WORDS: u32 = 1 << 18;
const IPV6_WORDS: u32 = 1 << 16;
pub const FIRST_COARSE_WORD: u32 = IPV4_WORDS + IPV6_WORDS;
pub const WORDS: u32 = FIRST_COARSE_WORD + (1 << 10);

/// The widest IPv4 prefix whose bits are all in one word.
pub const IPV4_LENGTH_OF_A_WORD: u8 = 18;

pub const IPV6_LEVELS: u32 = 5;

#[repr(C)]
#[derive(Zeroable)]
pub struct BanFilterState {
    /// The count of changes to the trie, as of which the filter is whole.
    pub commits: Word,
    /// A bit for each level that has a ban.
    pub ipv6_levels: Word,
}

/// The bits that stand for a prefix.
#[derive(Clone, Copy)]
pub struct Mark {
    pub index: u32,
    pub bits: u64,
}

impl Mark {
    /// Among the /16s and among the /24s. For a prefix that is wider than a word, its first word.
    #[inline(always)]
    pub fn of_ipv4(first: Address, length: u8) -> [Self; 2] {
        let among = |start: u32, finest: u8| {
            let network = (first.high >> (64 - finest)) as u32;
            let count = 1 << (finest - length.clamp(finest - 6, finest));
            Self { index: start + network / 64, bits: u64::MAX >> (64 - count) << (network % 64) }
        };
        [among(FIRST_COARSE_WORD, 16), among(0, 24)]
    }

    /// How many words each of those two marks stands for.
    pub fn words_of_ipv4(length: u8) -> [usize; 2] {
        [IPV4_LENGTH_OF_A_WORD - 8, IPV4_LENGTH_OF_A_WORD]
            .map(|longest| 1 << longest.saturating_sub(length))
    }

    #[inline(always)]
    pub fn of_ipv6(address: Address, level: u32) -> Self {
        let prefix = address.high.checked_shr(64 - 16 * level).unwrap_or(0);
        let hash = stir(stir(level.into(), prefix), 0);
        Self {
            index: IPV4_WORDS + (hash >> 48) as u32,
            bits: 1 << (hash & 63) | 1 << (hash >> 6 & 63),
        }
    }
}

#[inline(always)]
pub fn ipv6_level(length: u8) -> u32 {
    u32::from(length.min(64) / 16)
}
