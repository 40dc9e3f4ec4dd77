//! One source's bucket and counters, in one cache line. Part of the pinned format.

use bytemuck::Zeroable;

use crate::layout::{
    counters::Tally,
    key::{Address, Key, Shape},
    word::Word,
};

pub const WAYS: usize = 8;

#[repr(C)]
#[derive(Zeroable)]
pub struct Group(pub [Slot; WAYS]);

#[repr(C)]
#[derive(Zeroable)]
pub struct Slot {
    pub(super) header: Word,
    pub word: Word,
    pub(super) address: [Word; 2],
    pub passed: Tally,
    pub dropped: Tally,
}

const _: () = assert!(size_of::<Slot>() == 64);

impl Slot {
    #[inline(always)]
    pub fn header(&self) -> Header {
        Header(self.header.get())
    }

    #[inline(always)]
    pub fn address(&self) -> Address {
        Address { high: self.address[0].get(), low: self.address[1].get() }
    }

    #[inline(always)]
    pub fn holds(&self, key: &Key) -> bool {
        self.header().identity() == Header::identity_of(key) && self.address() == key.address
    }
}

/// From the top: version (7 bits), lock (1), spills (8), limit id (16), shape (8), fingerprint (24).
///
/// The last three identify the resident, and are zero in a vacant slot. The first three belong to
/// the slot as a home, and outlast its residents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(pub(super) u64);

impl Header {
    const IDENTITY: u64 = (1 << 48) - 1;
    const SPILLS: u64 = 0xff << 48;
    const LOCK: u64 = 1 << 56;

    #[inline(always)]
    pub(super) fn identity_of(key: &Key) -> u64 {
        key.label << 24 | key.hash.fingerprint()
    }

    #[inline(always)]
    pub fn identity(self) -> u64 {
        self.0 & Self::IDENTITY
    }

    /// The limit that the resident's bucket belongs to, or zero.
    #[inline(always)]
    pub fn limit_id(self) -> u16 {
        (self.0 >> 32) as u16
    }

    pub fn shape(self) -> Shape {
        Shape((self.0 >> 24) as u8)
    }

    #[inline(always)]
    pub fn fingerprint(self) -> u64 {
        self.0 & 0xff_ffff
    }

    /// The way in this group that is the resident's home.
    #[inline(always)]
    pub(super) fn home_way(self) -> usize {
        self.0 as usize % WAYS
    }

    /// A bit for each other way that may hold a key whose home this is.
    #[inline(always)]
    pub(super) fn spills(self) -> u64 {
        (self.0 & Self::SPILLS) >> 48
    }

    #[inline(always)]
    pub(super) fn is_locked(self) -> bool {
        self.0 & Self::LOCK != 0
    }

    #[inline(always)]
    pub(super) fn locked(self) -> Self {
        Self(self.0 | Self::LOCK)
    }

    /// Unlocked, with the next version, so that a search made before the lock cannot commit.
    #[inline(always)]
    pub(super) fn released(self) -> Self {
        Self(self.locked().0.wrapping_add(Self::LOCK))
    }

    #[inline(always)]
    pub(super) fn with_identity(self, identity: u64) -> Self {
        Self(self.0 & !Self::IDENTITY | identity)
    }

    #[inline(always)]
    pub(super) fn with_spills(self, spills: u64) -> Self {
        Self(self.0 & !Self::SPILLS | spills << 48)
    }
}
