//! The keys and values of the maps of bans.

use bytemuck::{Pod, Zeroable};

use super::{
    key::{Address, Family, Shape},
    word::Word,
};

/// The bans that the program itself imposes.
pub const MAX_AUTOMATIC_BANS: u32 = 65_536;

/// More than userspace ever puts in the trie, which takes memory only for what it holds.
pub const TRIE_ENTRIES: u32 = 1 << 22;

/// The bans and unbans in one entry of the trie. A prefix that has more takes further pages.
pub const PLACES: usize = 8;

/// The end of a ban that has none.
pub const FOREVER: u64 = u64::MAX;

/// What the trie of manual bans is keyed by: the family, then the address, in network order.
pub type BanPath = [u32; 5];

/// Bits of a [`BanPath`] that come before the address.
pub const FAMILY_BITS: u32 = 32;

#[inline(always)]
pub fn ban_path(family: Family, address: Address) -> BanPath {
    let Address { high, low } = address;
    let part = |bits: u64| (bits as u32).to_be();
    [family as u32, part(high >> 32), part(high), part(low >> 32), part(low)]
}

/// All that the program reads of a prefix in the trie.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ManualBan {
    pub until: u64,
    /// The length of its key, family included.
    pub bits: u32,
    /// A bit for each place that holds an unban.
    pub lifted: u8,
    pub has_next_page: u8,
    unused: u16,
}

/// One page of a prefix's bans. The program finds only the first, whose `longest` covers them all.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BanEntry {
    pub longest: ManualBan,
    /// Zero for a free place.
    pub ends: [u64; PLACES],
    /// The date at which each was made, in microseconds, or zero. A cluster orders bans by it.
    pub dates: [u64; PLACES],
    /// Low 30 bits: the id of the owner's name and reason, or zero. Above them: two flags.
    pub tags: [u32; PLACES],
}

impl BanEntry {
    pub const FROM_CLUSTER: u32 = 1 << 31;
    pub const AUTOMATIC: u32 = 1 << 30;
    pub const LABEL: u32 = Self::AUTOMATIC - 1;
}

/// A source, as the key of its automatic ban or of its strikes.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Offender {
    pub address: Address,
    shape: u32,
    /// Zero for a ban. For strikes, low byte: the rule's row. Above it: the trial, if any.
    against: u32,
}

impl Offender {
    #[inline(always)]
    pub fn new(address: Address, shape: Shape) -> Self {
        Self { address, shape: shape.0.into(), against: 0 }
    }

    #[inline(always)]
    pub fn against(self, row: u8, trial: u32) -> Self {
        Self { against: trial << 8 | u32::from(row), ..self }
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        Shape(self.shape as u8)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct AutomaticBan {
    pub until: u64,
    /// The row of counters of the rule that imposed it.
    pub row: u32,
    /// The generation of the policy that imposed it, if that was on trial. Otherwise zero.
    pub trial: u32,
}

impl AutomaticBan {
    /// Whether it came from `trial`, where zero is no trial at all.
    #[inline(always)]
    pub fn is_from(&self, trial: u32) -> bool {
        trial != 0 && self.trial == trial
    }
}

/// The refusals of one source since its window opened.
#[repr(C)]
#[derive(Zeroable)]
pub struct Strikes {
    pub window_ends: Word,
    pub count: Word,
}
