//! The set of known sources, each with its hop count and its usage.
//!
//! A source is a *candidate* when it is first seen, and becomes known when it is seen again later.
//! So the first moments of a flood, before the limit has noticed it, make nobody known.

use bytemuck::{NoUninit, Zeroable};

use super::usage::{self, Usage};
use crate::{
    layout::{key::KeyHash, sharing::KnownLine, word::Word},
    opaque::opaque,
};

const SECOND: u64 = 1_000_000_000;

/// A known source gives way to a newcomer only after this much silence.
const KEPT_FOR: u64 = 2 * 3600 * SECOND;

/// After this much silence at its old hop count, a source may be learned at a new one.
const MOVES_AFTER: u64 = 60 * SECOND;

/// In a flood that takes only this much, if the new hop count is within so many of the old.
const REROUTED_AFTER: u64 = 2 * SECOND;
const MOST_HOPS: u8 = 4;

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, Zeroable)]
pub enum Standing {
    /// Nobody has asked yet.
    Unchecked = 0,
    Unknown,
    /// Its address is known, at another hop count.
    Spoofed,
    Known,
}

/// From the top: a fingerprint (17 bits), the TTL (8), whether it is known (1), and a usage (38).
/// A candidate's usage says when it was first seen. An empty entry is zero.
#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    const KNOWN: u64 = 1 << usage::BITS;

    #[inline(always)]
    pub fn candidate(hash: KeyHash, ttl: u8, now: u64) -> Self {
        Self(fingerprint(hash) << 47 | u64::from(ttl) << 39 | Usage::none_at(now).0)
    }

    #[inline(always)]
    fn is_of(self, hash: KeyHash) -> bool {
        self.0 >> 47 == fingerprint(hash) && self.0 != 0
    }

    #[inline(always)]
    pub fn is_for(self, hash: KeyHash, ttl: u8) -> bool {
        self.is_of(hash) && self.is_at(ttl)
    }

    #[inline(always)]
    pub fn made_known(self) -> Self {
        Self(self.0 | Self::KNOWN)
    }

    #[inline(always)]
    pub fn is_known(self) -> bool {
        self.0 & Self::KNOWN != 0
    }

    #[inline(always)]
    pub fn ttl(self) -> u8 {
        (self.0 >> 39) as u8
    }

    /// Paths of equal cost can differ by a hop.
    #[inline(always)]
    fn is_at(self, ttl: u8) -> bool {
        ttl.wrapping_sub(self.ttl()).wrapping_add(1) <= 2
    }

    /// Hosts behind one address start from a TTL of 64, 128 or 255, and are equally far away.
    #[inline(always)]
    fn is_as_far_as(self, ttl: u8) -> bool {
        ttl.wrapping_sub(self.ttl()).wrapping_add(1) % 64 <= 2
    }

    #[inline(always)]
    pub fn usage(self) -> Usage {
        Usage(self.0 & (Self::KNOWN - 1))
    }

    #[inline(always)]
    pub fn with_usage(self, usage: Usage) -> Self {
        Self(self.0 & !(Self::KNOWN - 1) | usage.0)
    }
}

#[inline(always)]
fn fingerprint(hash: KeyHash) -> u64 {
    hash.0 >> 4 & 0x1_ffff
}

#[inline(always)]
fn filter_bits(fingerprint: u64) -> u64 {
    1 << (fingerprint & 63) | 1 << (fingerprint >> 6 & 63)
}

/// False for nearly every source that is not known, and for none that is.
#[inline(always)]
pub fn may_be_known(filter: &Word, hash: KeyHash) -> bool {
    let bits = filter_bits(fingerprint(hash));
    filter.get() & bits == bits
}

/// The source's standing, and the place of its entry if it is known.
#[inline(always)]
pub fn recognise(line: &KnownLine, hash: KeyHash, ttl: u8) -> (Standing, u32) {
    let mut standing = Standing::Unknown;
    for (place, word) in (0..).zip(&line.0) {
        let entry = Entry(word.get());
        if entry.is_of(hash) && entry.is_known() {
            if entry.is_at(ttl) {
                return (Standing::Known, place);
            }
            standing = Standing::Spoofed;
        }
    }
    (standing, 0)
}

/// The entries of an address that are known, at whatever hop count, each with its place.
pub fn places_of(line: &KnownLine, hash: KeyHash) -> impl Iterator<Item = (usize, Entry)> {
    let entries = line.0.iter().map(|word| Entry(word.get())).enumerate();
    entries.filter(move |(_, entry)| entry.is_of(hash) && entry.is_known())
}

/// Where a source's entry is, or else where a new one may go.
#[inline(always)]
pub fn place_for(line: &KnownLine, hash: KeyHash, ttl: u8, now: u64) -> Option<u32> {
    let mut is_taken = false;
    for (place, word) in (0..).zip(&line.0) {
        let entry = Entry(word.get());
        if entry.is_of(hash) {
            if entry.is_at(ttl) {
                return Some(place);
            }
            let is_in_use = entry.is_known() && entry.usage().idle_for(now) < MOVES_AFTER;
            is_taken |= is_in_use && !entry.is_as_far_as(ttl);
        }
    }
    if is_taken { None } else { spare_place(line, now) }
}

#[inline(always)]
pub fn spare_place(line: &KnownLine, now: u64) -> Option<u32> {
    // High bits: how little is lost by overwriting it. Low byte: its place.
    let mut spare = 0;
    for (place, word) in (0..).zip(&line.0) {
        let entry = Entry(word.get());
        let idle = entry.usage().idle_for(now);
        let rank = match entry.0 {
            0 => 1 << 55,
            _ if entry.is_known() && idle < KEPT_FOR => 0,
            _ => idle + 1,
        };
        spare = opaque(spare.max(rank << 8 | place));
    }
    (spare >> 8 != 0).then_some(spare as u32 & 0xff)
}

/// The place of the source's entry, if it has fallen silent there and this TTL is a few hops from it.
#[inline(always)]
pub fn rerouted_from(line: &KnownLine, hash: KeyHash, ttl: u8, now: u64) -> Option<u32> {
    let mut found = None;
    for (place, word) in (0..).zip(&line.0) {
        let entry = Entry(word.get());
        if entry.is_of(hash) && entry.is_known() {
            let is_near = ttl.abs_diff(entry.ttl()) <= MOST_HOPS;
            // A second entry means that it has moved already.
            if found.is_some() || !is_near || entry.usage().idle_for(now) < REROUTED_AFTER {
                return None;
            }
            found = Some(place);
        }
    }
    found
}

/// Brings the filter up to date with its line.
#[inline(always)]
pub fn summarise(line: &KnownLine, filter: &Word) {
    let mut bits = 0;
    for word in &line.0 {
        let entry = word.get();
        bits |= filter_bits(entry >> 47) * opaque(entry >> usage::BITS & 1);
    }
    // Without a look first, which would wait for another cache line.
    filter.set(bits);
}
