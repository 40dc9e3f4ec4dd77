//! A bucket that has been read, and the ways to change it.
//!
//! At `1/hour`, two residents in a row can have the same `empty_at`, so a late swap could charge
//! the wrong one. The stored number therefore has a *salt* added, made from the resident's address
//! and hash. A refund is an addition, which cannot fail, so it pins the slot and checks the
//! resident first. A reader checks the address before and after the bucket, as the header's version
//! has only six bits.
//!
//! Counters are added just after the charge. A source that is evicted in that instant can leave one
//! packet in its successor's.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use bytemuck::Zeroable;

use super::{Groups, Table};
use crate::layout::{
    counters::Tally,
    cpu::Pending,
    key::LimitId,
    slot::{Header, LIMIT_PLACES, Slot},
    word::Atomic,
};

/// The top bit of a slot's count of collateral drops.
const DRAINED: u64 = 1 << 63;

/// A [`Handle`] as plain numbers, which can be kept in a map.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Ticket {
    pub(super) identity: u64,
    pub(super) salt: u64,
    pub(super) empty_at: u64,
    pub(super) index: u64,
}

impl Ticket {
    /// Stands for a bucket that has no slot.
    #[inline(always)]
    pub fn without_slot(empty_at: u64) -> Self {
        Self { identity: 0, salt: 0, empty_at, index: u32::MAX.into() }
    }

    /// Stands for a bucket that is kept elsewhere, and so needs no slot.
    #[inline(always)]
    pub fn outside_the_table(empty_at: u64) -> Self {
        Self { index: (u32::MAX - 1).into(), ..Self::without_slot(empty_at) }
    }

    #[inline(always)]
    pub fn is_outside_the_table(&self) -> bool {
        self.index() == u32::MAX - 1
    }

    #[inline(always)]
    pub fn has_slot(&self) -> bool {
        self.index() != u32::MAX
    }

    /// The slot's index in the table.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.index as u32
    }

    /// What the bucket stored when it was read.
    #[inline(always)]
    pub fn empty_at(&self) -> u64 {
        self.empty_at
    }
}

/// What came of a charge that could not lose a race.
pub enum Insisted {
    /// With the balance that the bucket had just before.
    Paid {
        balance: i64,
    },
    /// The tokens were gone, and the charge has been taken back.
    Short,
    Evicted,
}

/// Charges each of a packet's buckets in turn. If one cannot be, those before it are refunded.
#[inline(always)]
pub fn all_or_none(
    positions: impl Iterator<Item = u32> + Clone,
    mut charge: impl FnMut(u32) -> bool,
    refund: impl FnMut(u32),
) -> bool {
    let Some(failed) = positions.clone().find(|position| !charge(*position)) else { return true };
    positions.take_while(|position| *position < failed).for_each(refund);
    false
}

/// It remembers whose bucket it is. Once the slot has changed hands, it changes nothing.
pub struct Handle<'a, W> {
    pub(super) slot: &'a Slot<W>,
    pub ticket: Ticket,
}

impl<W> Clone for Handle<'_, W> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<W> Copy for Handle<'_, W> {}

impl<'a, G: Groups> Table<'a, G> {
    #[inline(always)]
    pub fn handle(&self, ticket: Ticket) -> Option<Handle<'a, G::Word>> {
        Some(Handle { slot: self.slot(ticket.index())?, ticket })
    }

    /// A limit's one bucket for all sources.
    #[inline(always)]
    pub fn total(&self, id: LimitId) -> Option<Handle<'a, G::Word>> {
        let index = u32::from(id) % LIMIT_PLACES as u32;
        let slot = self.slot(index)?;
        let empty_at = slot.bucket.load(Acquire);
        Some(Handle {
            slot,
            ticket: Ticket { identity: 0, salt: 0, empty_at, index: index.into() },
        })
    }

    /// Counts drops for the resident of a slot.
    #[inline(always)]
    pub fn add_drops(&self, drops: &Pending) -> Option<()> {
        let tally = self.tally_for(drops)?;
        let collateral = self.0.collateral_drops(drops.slot);
        if let Some(count) = collateral {
            if tally.packets.get() == 0 {
                count.set(0);
            }
            if drops.is_collateral {
                count.add(drops.packets);
            }
        }
        tally.add(drops.packets, drops.bytes);
        Some(())
    }

    #[inline(always)]
    pub fn passed(&self, slot: u32) -> Option<&'a Tally> {
        Some(&self.slot(slot)?.passed)
    }

    /// The packets that a slot has counted as dropped.
    #[inline(always)]
    pub fn drops(&self, slot: u32) -> u64 {
        self.slot(slot).map_or(0, |slot| slot.dropped.packets.get())
    }

    /// How many of them were not its source's doing.
    #[inline(always)]
    pub fn collateral_drops(&self, slot: u32) -> u64 {
        self.0
            .collateral_drops(slot)
            .map_or(0, |count| (count.get() & !DRAINED).min(self.drops(slot)))
    }

    /// Whether the slot's bucket has been marked as having refused a packet.
    #[inline(always)]
    pub fn is_drained(&self, slot: u32) -> bool {
        self.0.collateral_drops(slot).is_some_and(|word| word.get() & DRAINED != 0)
    }

    /// A mark that loses a race is made by the next packet.
    #[inline(always)]
    pub fn set_drained(&self, slot: u32, is_drained: bool) {
        let Some(word) = self.0.collateral_drops(slot) else { return };
        let seen = word.get();
        let next = if is_drained { seen | DRAINED } else { seen & !DRAINED };
        if next != seen {
            word.replace(seen, next);
        }
    }

    /// Where drops that a CPU has gathered belong, unless their source has been evicted.
    #[inline(always)]
    pub fn tally_for(&self, pending: &Pending) -> Option<&'a Tally> {
        let slot = self.slot(pending.slot)?;
        (Header(slot.header.load(Acquire)).fingerprint() == pending.hash.fingerprint())
            .then_some(&slot.dropped)
    }
}

impl<'a, W: Atomic> Handle<'a, W> {
    /// Stores `empty_at`, unless the bucket has changed or been evicted since it was read.
    #[inline(always)]
    pub fn replace(&self, empty_at: u64) -> bool {
        let Ticket { salt, empty_at: seen, .. } = self.ticket;
        let seen = seen.wrapping_add(salt);
        let next = empty_at.wrapping_add(salt);
        self.slot.bucket.compare_exchange(seen, next, AcqRel)
    }

    /// Takes `cost` whatever other CPUs do, and gives what the bucket stored just before. Gives
    /// nothing if it has been evicted.
    #[inline(always)]
    pub fn charge(&self, cost: u64) -> Option<u64> {
        let Ticket { identity, salt, .. } = self.ticket;
        // An addition cannot fail on a new resident as a swap does, so the slot is pinned first.
        let header = Header(self.slot.header.fetch_add(Header::PIN, Acquire));
        let is_own = header.identity() == identity && self.has_same_address();
        let before = is_own.then(|| self.slot.bucket.fetch_add(cost, Relaxed).wrapping_sub(salt));
        self.slot.header.fetch_add(Header::PIN.wrapping_neg(), Release);
        before
    }

    /// Takes `cost`, and sees afterwards whether the balance was at least `least`.
    #[inline(always)]
    pub fn insist(&self, cost: u64, least: i64, balance_of: impl FnOnce(u64) -> i64) -> Insisted {
        let Some(before) = self.charge(cost) else { return Insisted::Evicted };
        let balance = balance_of(before);
        if balance < least {
            self.refund(cost);
            return Insisted::Short;
        }
        Insisted::Paid { balance }
    }

    /// Gives back a charge, unless the bucket has been evicted.
    #[inline(always)]
    pub fn refund(&self, cost: u64) {
        self.charge(cost.wrapping_neg());
    }

    /// Tells apart two residents that share a fingerprint.
    #[inline(always)]
    fn has_same_address(&self) -> bool {
        let Ticket { identity, salt, .. } = self.ticket;
        let [high, low] = &self.slot.address;
        let sum = high.load(Relaxed).wrapping_add(low.load(Relaxed));
        salt == 0 || sum.wrapping_add(Header(identity).fingerprint()) == salt
    }

    #[inline(always)]
    pub fn passed(&self) -> &'a Tally {
        &self.slot.passed
    }

    #[inline(always)]
    pub fn dropped(&self) -> &'a Tally {
        &self.slot.dropped
    }
}
