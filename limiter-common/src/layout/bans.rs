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

/// Which of a source's packets a ban drops. All but the first are *narrow*: they spare replies to
/// this side, and the link's upkeep. Part of the pinned format.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct BanScope(u32);

impl BanScope {
    pub const EVERYTHING: Self = Self(0);
    pub const ALL_RULES: Self = Self(1 << 31);

    /// From a digest of its name. The lowest bit is left for a family.
    pub fn of_rule(digest: u64) -> Self {
        Self(Self::ALL_RULES.0 | (digest as u32 & !Self::ALL_RULES.0 & !1).max(2))
    }

    pub fn is_narrow_path(path: BanPath) -> bool {
        path[0] & Self::ALL_RULES.0 != 0
    }
}

/// What the trie of manual bans is keyed by: the scope and family, then the address, in network order.
pub type BanPath = [u32; 5];

/// Bits of a [`BanPath`] that come before the address.
pub const FAMILY_BITS: u32 = 32;

#[inline(always)]
pub fn ban_path(scope: BanScope, family: Family, address: Address) -> BanPath {
    let Address { high, low } = address;
    let part = |bits: u64| (bits as u32).to_be();
    [scope.0 | family as u32, part(high >> 32), part(high), part(low >> 32), part(low)]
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
    /// For a ban, its scope. For strikes, from the low end: the rule's row, a [`BannedTtl`] in nine
    /// bits, and the trial, if any.
    against: u32,
}

impl Offender {
    #[inline(always)]
    pub fn new(address: Address, shape: Shape) -> Self {
        Self { address, shape: shape.0.into(), against: 0 }
    }

    #[inline(always)]
    pub fn within(self, scope: BanScope) -> Self {
        Self { against: scope.0, ..self }
    }

    #[inline(always)]
    pub fn against(self, row: u8, ttl: BannedTtl, trial: u32) -> Self {
        Self { against: trial << 17 | u32::from(ttl.0) << 8 | u32::from(row), ..self }
    }

    pub fn scope(&self) -> BanScope {
        BanScope(self.against)
    }

    #[inline(always)]
    pub fn shape(&self) -> Shape {
        Shape(self.shape as u8)
    }
}

/// One more than the only TTL that a ban is for. Zero is any.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BannedTtl(u16);

impl BannedTtl {
    pub const ANY: Self = Self(0);

    #[inline(always)]
    pub fn only(ttl: u8) -> Self {
        Self(u16::from(ttl) + 1)
    }

    #[inline(always)]
    pub fn get(self) -> Option<u8> {
        self.0.checked_sub(1).map(|ttl| ttl as u8)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct AutomaticBan {
    pub until: u64,
    /// The row of counters of the rule that imposed it.
    pub row: u16,
    pub ttl: BannedTtl,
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
    /// Moves ahead of the time with each loss that a sender which slows down might have had.
    pub forgiven_until: Word,
}
