//! The one owner of the table of buckets. Packets, resizing, the cluster and the statistics all
//! reach a slot through here.
//!
//! A key's hash names a group of eight slots and a *home* among them. Most keys live at home, so a
//! packet touches one cache line. No operation waits for another CPU: one that loses a race says
//! so. `tests/races.rs` checks that on this code, under the model checker loom.
//!
//! A key that finds its home taken *spills* to another slot of the group, and the home's header
//! lists that slot. A packet never evicts a slot that it is using itself.

mod claim;
mod datagrams;
mod find;
mod handle;
pub mod logs;
mod scan;

pub use claim::{Candidate, Claim, FREE, Victim};
pub use find::{Absence, Lookup};
pub use handle::{Handle, Insisted, Ticket, all_or_none};
pub use scan::{Resident, TableSlice};

use crate::layout::{
    key::{Address, KeyHash},
    slot::{Group, Header, RESERVED_GROUPS, Slot, WAYS},
    word::{Atomic, Word},
};

/// How often a reader tries a slot whose header keeps changing.
const READS: usize = 3;

/// The memory that a table lives in.
pub trait Groups {
    type Word: Atomic;

    fn group(&self, index: u32) -> Option<&Group<Self::Word>>;

    /// How many follow the reserved groups.
    fn shared_groups(&self) -> u32;

    /// For each slot, how many of its drops were not its source's doing. It is meaningless in a slot
    /// with no drops, so a claim need not clear it.
    #[inline(always)]
    fn collateral_drops(&self, _slot: u32) -> Option<&Word> {
        None
    }

    /// Whether buckets are stored with a salt, without which a table is safe only to read.
    #[inline(always)]
    fn is_salted(&self) -> bool {
        true
    }
}

pub struct Table<'a, G>(pub &'a G);

impl<'a, G: Groups> Table<'a, G> {
    /// The index of the slot where a key is looked for first.
    #[inline(always)]
    pub fn home(&self, hash: KeyHash) -> u32 {
        let group = RESERVED_GROUPS + hash.group(self.0.shared_groups());
        group * WAYS as u32 + hash.fingerprint() as u32 % WAYS as u32
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&'a Slot<G::Word>> {
        Some(&self.0.group(index / WAYS as u32)?.0[index as usize % WAYS])
    }

    /// What is added to a resident's bucket where it is stored. Two residents with the same
    /// balance then store different numbers, so a swap that was meant for one fails on the other.
    #[inline(always)]
    fn salt(&self, identity: u64, address: Address) -> u64 {
        let salt =
            address.high.wrapping_add(address.low).wrapping_add(Header(identity).fingerprint());
        if self.0.is_salted() { salt } else { 0 }
    }
}
