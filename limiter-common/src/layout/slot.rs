//! One source's bucket and counters, in one cache line. Only the `table` folder looks inside.

use bytemuck::Zeroable;

use super::{
    counters::Tally,
    key::{Key, LimitId, Shape},
    word::{Shared, Word},
};

/// Slots in a group.
pub const WAYS: usize = 8;

/// Limits that can exist at once. The table opens with a slot for each, which is never evicted.
pub const LIMIT_PLACES: usize = 2048;
pub const RESERVED_GROUPS: u32 = (LIMIT_PLACES / WAYS) as u32;

#[repr(C)]
#[derive(Default)]
pub struct Group<W = Word>(pub(crate) [Slot<W>; WAYS]);

// SAFETY: every field is made of words.
unsafe impl Zeroable for Group {}
// SAFETY: as above.
unsafe impl Shared for Group {}

#[repr(C)]
#[derive(Default)]
pub struct Slot<W = Word> {
    pub(crate) header: W,
    /// The bucket's `empty_at`, plus a salt that depends on the resident.
    pub(crate) bucket: W,
    pub(crate) address: [W; 2],
    pub(crate) passed: Tally,
    pub(crate) dropped: Tally,
}

const _: () = assert!(size_of::<Slot>() == 64);

/// From the top: pins (8 bits), spills (8), limit id (16), shape (8), version (6), fingerprint (18).
///
/// The limit id, the shape and the fingerprint are the resident's identity, which is zero in a
/// vacant slot. The spills and the version are about the keys whose home this slot is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
pub(crate) struct Header(pub u64);

impl Header {
    const FINGERPRINT: u64 = (1 << 18) - 1;
    const VERSION: u64 = 0x3f << 18;
    const IDENTITY: u64 = ((1 << 48) - 1) & !Self::VERSION;
    const SPILLS: u64 = 0xff << 48;
    /// Added by each CPU that needs the slot not to change hands for a moment.
    pub const PIN: u64 = 1 << 56;

    #[inline(always)]
    pub fn identity_of(key: &Key) -> u64 {
        key.label << 24 | key.hash.fingerprint()
    }

    #[inline(always)]
    pub fn identity(self) -> u64 {
        self.0 & Self::IDENTITY
    }

    /// Whether no claim has touched the slot between the two readings.
    #[inline(always)]
    pub fn is_same_tenure(self, other: Self) -> bool {
        (self.0 ^ other.0) & (Self::IDENTITY | Self::VERSION) == 0
    }

    #[inline(always)]
    pub fn limit_id(self) -> LimitId {
        (self.0 >> 32) as LimitId
    }

    pub fn shape(self) -> Shape {
        Shape((self.0 >> 24) as u8)
    }

    #[inline(always)]
    pub fn fingerprint(self) -> u64 {
        self.0 & Self::FINGERPRINT
    }

    /// The way in this group that is the resident's home.
    #[inline(always)]
    pub fn home_way(self) -> usize {
        self.0 as usize % WAYS
    }

    /// A bit for each other way that may hold a key whose home this is.
    #[inline(always)]
    pub fn spills(self) -> u64 {
        (self.0 & Self::SPILLS) >> 48
    }

    #[inline(always)]
    pub fn is_pinned(self) -> bool {
        self.0 >= Self::PIN
    }

    #[inline(always)]
    pub fn with_identity(self, identity: u64) -> Self {
        Self(self.0 & !Self::IDENTITY | identity)
    }

    /// Also advances the version, so that a search that was made before cannot be acted on.
    #[inline(always)]
    pub fn with_spills(self, spills: u64) -> Self {
        let version = self.0.wrapping_add(Self::FINGERPRINT + 1) & Self::VERSION;
        Self(self.0 & !(Self::SPILLS | Self::VERSION) | spills << 48 | version)
    }
}
