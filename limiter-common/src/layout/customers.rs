//! Customers' accounts, and the tables that lead from an address to one.

use bytemuck::{Pod, Zeroable};

use super::{
    counters::Tally,
    key::{Address, stir},
    queueing::NODE_PLACES,
    word::{Shared, Word},
};

pub const MAX_CUSTOMERS: usize = 250_000;

/// Customers are numbered from zero. These first ones are in a small array, so that most hosts never
/// make the large one.
pub const FIRST_NUMBERS: u32 = 4096;

/// Room for the customers of two policies, with no name in common.
pub const LATER_NUMBERS: u32 = 2 * MAX_CUSTOMERS as u32;

/// No prefix stands further than this from the place that it hashes to.
pub const MAX_PROBES: u32 = 32;

/// One customer's bucket and usage in one direction, in one cache line. It is never evicted.
#[repr(C)]
#[derive(Zeroable)]
pub struct Account {
    /// On a clock that no rate bends, so a change of plan touches nothing here.
    empty_at: Word,
    pub passed: Tally,
    pub dropped: Tally,
    /// The bucket that rules in a dry run charge.
    dry_empty_at: Word,
    /// The sum over its packets.
    pub waited_microseconds: Word,
    /// What last made one wait or dropped it: a node's number, above a byte for the reason.
    pub held_by: Word,
}

impl Account {
    #[inline(always)]
    pub fn bucket(&self, is_dry: bool) -> &Word {
        if is_dry { &self.dry_empty_at } else { &self.empty_at }
    }
}

// SAFETY: every field is made of words.
unsafe impl Shared for Account {}

/// The account and the plan of an address.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Subscription {
    /// That of the plan, in this direction.
    pub pace: u64,
    /// Zero for a frame that is not IP.
    pub account: u32,
    /// For a plan such as 50GB/month, its period in seconds. Otherwise zero.
    pub period: u32,
}

impl Subscription {
    /// An account's clock allows no longer one.
    pub const LONGEST_PERIOD: u32 = 180 * 86_400;

    /// The pace of a customer whose plan is a rate of zero.
    pub const SUSPENDED: u64 = 1 << 39;

    const PERIOD_SHIFT: u32 = 40;

    #[inline(always)]
    pub fn is_suspended(&self) -> bool {
        self.pace == Self::SUSPENDED
    }

    /// The pace and the period, as a lookup table holds them.
    pub fn terms(&self) -> u64 {
        u64::from(self.period) << Self::PERIOD_SHIFT | self.pace
    }

    #[inline(always)]
    pub fn with_terms(account: u32, terms: u64) -> Self {
        let pace = terms & ((1 << Self::PERIOD_SHIFT) - 1);
        Self { pace, account, period: (terms >> Self::PERIOD_SHIFT) as u32 }
    }
}

/// Accounts are numbered from one, as zero is none.
pub fn account_of(customer: u32, is_egress: bool) -> u32 {
    1 + 2 * customer + u32::from(is_egress)
}

/// The position of an account in the first array, or else in the later one.
#[inline(always)]
pub fn position_of(account: u32) -> Result<u32, u32> {
    let index = account.wrapping_sub(1);
    if index < 2 * FIRST_NUMBERS { Ok(index) } else { Err(index - 2 * FIRST_NUMBERS) }
}

/// All zero in a policy without customers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct CustomerTables {
    pub families: [PrefixTable; 2],
    /// The terms and the account that all addresses share which are in no row.
    pub unlisted_terms: u64,
    pub unlisted_account: u32,
    /// Where the lookup tables have each account's node, and where they have the nodes. Zero with no network.
    pub parents: u32,
    pub nodes: u32,
    pub padding: u32,
}

impl CustomerTables {
    #[inline(always)]
    pub fn has_network(&self) -> bool {
        self.nodes != 0
    }
}

/// One node of a network, in one direction.
pub struct Node {
    /// One more than its position in its file.
    pub number: u32,
    pub pace: u64,
    /// The hash of its name, whose low bits are its place.
    pub tag: u64,
}

impl Node {
    /// Its pace, its tag, and the numbers of the nodes from the top down to it, in 16 bits each.
    pub const ENTRIES: u32 = 4;

    #[inline(always)]
    pub fn place(&self) -> u32 {
        self.tag as u32 % NODE_PLACES
    }
}

/// Where one family's prefixes stand in the lookup tables. They are hashed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PrefixTable {
    /// Each prefix length in use has the two halves of its mask there, in the order to try them in.
    pub masks: u32,
    pub mask_count: u32,
    /// Each place has a label and the plan's terms, and in IPv6 the two halves of the address after them.
    /// A label's high half is the address's, and its low half is the account.
    pub places: u32,
    pub place_count: u32,
}

impl PrefixTable {
    pub const IPV4_ENTRIES: u32 = 2;
    pub const IPV6_ENTRIES: u32 = 4;

    /// The first place to look for a masked address. Up to [`MAX_PROBES`] follow the last.
    #[inline(always)]
    pub fn home(&self, address: Address, secret: u64) -> u32 {
        let hash = stir(stir(secret, address.high.rotate_left(32)), address.low);
        (((hash >> 32) * u64::from(self.place_count)) >> 32) as u32
    }
}

/// How a limit per customer sizes an account's bucket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct AccountPlan {
    /// The capacity is this long of the plan's rate, in nanoseconds, and at least so many bytes.
    /// The depth is zero if the capacity was given.
    pub depth: u64,
    pub least_bytes: u64,
    /// Keeps the time of those bytes from overflowing.
    pub most_pace: u64,
}
