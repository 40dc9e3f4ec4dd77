//! Reads the table slot by slot, as userspace does.

use core::{ops::Range, sync::atomic::Ordering::Acquire};

use super::{Groups, Handle, READS, Table, Ticket};
use crate::layout::{
    cpu::Pending,
    key::{Address, LimitId, Shape},
    slot::{Group, Header, LIMIT_PLACES, RESERVED_GROUPS, WAYS},
    word::{Atomic, Word},
};

/// A table in ordinary or mapped memory.
#[derive(Clone, Copy)]
pub struct TableSlice<'a> {
    pub groups: &'a [Group],
    pub collateral_drops: &'a [Word],
}

impl Groups for TableSlice<'_> {
    type Word = Word;

    #[inline]
    fn group(&self, index: u32) -> Option<&Group> {
        self.groups.get(index as usize)
    }

    #[inline]
    fn shared_groups(&self) -> u32 {
        self.groups.len() as u32 - RESERVED_GROUPS
    }

    #[inline]
    fn collateral_drops(&self, slot: u32) -> Option<&Word> {
        self.collateral_drops.get(slot as usize)
    }
}

/// Whoever had a slot at one instant.
pub struct Resident<'a, W = Word> {
    pub limit_id: LimitId,
    pub shape: Shape,
    pub address: Address,
    pub handle: Handle<'a, W>,
}

impl<W: Atomic> Resident<'_, W> {
    /// False once it has been evicted, and its counters may be another's.
    #[inline]
    pub fn is_still_there(&self) -> bool {
        Header(self.handle.slot.header.load(Acquire)).identity() == self.handle.ticket.identity
    }
}

impl<'a, G: Groups> Table<'a, G> {
    /// The indexes of the slots that sources share, which follow the reserved ones.
    pub fn shared_slots(&self) -> Range<u32> {
        LIMIT_PLACES as u32..LIMIT_PLACES as u32 + self.0.shared_groups() * WAYS as u32
    }

    /// Nothing for a slot that is vacant, or changes hands while it is read.
    #[inline]
    pub fn resident(&self, index: u32) -> Option<Resident<'a, G::Word>> {
        (0..READS).find_map(|_| self.read_resident(index))
    }

    #[inline]
    fn read_resident(&self, index: u32) -> Option<Resident<'a, G::Word>> {
        let slot = self.slot(index)?;
        let header =
            Some(Header(slot.header.load(Acquire))).filter(|header| header.identity() != 0)?;
        let [high, low] = slot.address.each_ref().map(|half| half.load(Acquire));
        let identity = header.identity();
        let address = Address { high, low };
        let salt = self.salt(identity, address);
        let empty_at = slot.bucket.load(Acquire).wrapping_sub(salt);
        let handle =
            Handle { slot, ticket: Ticket { identity, salt, empty_at, index: index.into() } };
        Some(Resident { limit_id: header.limit_id(), shape: header.shape(), address, handle })
            .filter(|_| header.is_same_tenure(Header(slot.header.load(Acquire))))
    }

    /// The slot in this table of a source whose drops were gathered for another table.
    pub fn slot_for(&self, pending: &Pending) -> Option<u32> {
        let first = self.home(pending.hash) / WAYS as u32 * WAYS as u32;
        (first..first + WAYS as u32)
            .find(|slot| self.tally_for(&Pending { slot: *slot, ..*pending }).is_some())
    }
}
