//! Gives a newcomer a slot, with no lock.
//!
//! A claim empties and pins a slot, fills it in private, and then makes it known with one swap of
//! the home's header. Of two CPUs that claim for one key, only the first succeeds there. A CPU that
//! stalls half-way keeps one slot out of use, and holds up nobody.
//!
//! Suppose CPUs A and B both see a new source, whose home is slot 3.
//!
//! 1. A empties and pins slot 5, and B slot 6. Both fill theirs in.
//! 2. A lists slot 5 at home, by a swap from the header that its search saw.
//! 3. B's swap fails, as the header has changed. B gives slot 6 up, searches again and charges slot
//!    5.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use bytemuck::Zeroable;

use super::{Absence, Groups, Table, Ticket};
use crate::{
    layout::{
        key::{Address, Key, KeyHash, LimitId},
        slot::{Header, Slot, WAYS},
        word::Atomic,
    },
    opaque::{bounded, opaque},
};

/// The rank of a slot that nobody uses.
pub const FREE: i64 = i64::MAX;

/// The rank of a slot that cannot be taken.
const TAKEN: i64 = i64::MIN;

/// A resident that could be evicted.
#[repr(C)]
pub struct Candidate {
    pub limit_id: LimitId,
    pub empty_at: u64,
    pub drops: u64,
}

/// The slot that a newcomer is to take, as it was when it was chosen.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Victim {
    pub rank: i64,
    header: Header,
    way: u64,
}

impl Victim {
    /// Every slot of the group is in use by this packet or pinned by another. A claim then fails.
    pub const NONE: Self = Self { rank: TAKEN, header: Header(0), way: 0 };

    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.rank == TAKEN
    }
}

pub enum Claim {
    Made(Ticket),
    /// Another CPU changed the home or the victim first. Nothing was changed.
    Raced,
    /// Another CPU changed the home after the victim had been evicted. The slot is now vacant.
    Withdrawn,
}

impl<G: Groups> Table<'_, G> {
    /// The slot of the highest rank in the key's group, or the home itself if that ranks at least
    /// `enough`. `held` has a bit for each way that the caller is using.
    #[inline(always)]
    pub fn choose_victim(
        &self,
        hash: KeyHash,
        held: u64,
        enough: i64,
        rank: impl Fn(Candidate) -> i64,
    ) -> Option<Victim> {
        let home = self.home(hash);
        let group = self.0.group(home / WAYS as u32)?;
        let mut best = Victim::NONE;
        for step in 0..WAYS as u32 {
            let way = bounded::<WAYS>(home ^ step);
            let slot = &group.0[way];
            let header = Header(slot.header.load(Acquire));
            let rank = match header.identity() {
                _ if header.is_pinned() || held >> way & 1 != 0 => TAKEN,
                0 => FREE,
                identity => rank(self.candidate(slot, identity)),
            };
            if rank > best.rank {
                best = Victim { rank, header, way: way as u64 };
            }
            if rank >= if opaque(step.into()) == 0 { enough } else { FREE } {
                break;
            }
        }
        Some(best)
    }

    #[inline(always)]
    fn candidate(&self, slot: &Slot<G::Word>, identity: u64) -> Candidate {
        let [high, low] = &slot.address;
        let salt =
            self.salt(identity, Address { high: high.load(Relaxed), low: low.load(Relaxed) });
        Candidate {
            limit_id: Header(identity).limit_id(),
            empty_at: slot.bucket.load(Relaxed).wrapping_sub(salt),
            drops: slot.dropped.packets.get(),
        }
    }

    /// Evicts the victim, and gives its slot to `key` with a bucket that stores `empty_at`.
    #[inline(always)]
    pub fn claim(&self, key: &Key, absence: &Absence, victim: &Victim, empty_at: u64) -> Claim {
        let home_index = self.home(key.hash);
        let Some(group) = self.0.group(home_index / WAYS as u32) else { return Claim::Raced };
        let home_way = home_index as usize % WAYS;
        let way = bounded::<WAYS>(victim.way as u32);
        let home = &group.0[home_way].header;
        let slot = &group.0[way];

        let emptied = victim.header.with_identity(0).with_spills(victim.header.spills()).0;
        let home_now = if way == home_way { victim.header.0 } else { home.load(Acquire) };
        if victim.is_none()
            || home_now != absence.home.0
            || !slot.header.compare_exchange(victim.header.0, emptied + Header::PIN, AcqRel)
        {
            return Claim::Raced;
        }

        let identity = Header::identity_of(key);
        let salt = self.salt(identity, key.address);
        slot.bucket.store(empty_at.wrapping_add(salt), Release);
        slot.address[0].store(key.address.high, Release);
        slot.address[1].store(key.address.low, Release);
        slot.passed.clear();
        slot.dropped.clear();

        let is_known = if way == home_way {
            publish_at_home(home, Header(emptied), identity, absence)
        } else {
            publish_spilled(home, &slot.header, 1 << way, identity, absence)
        };
        let index = u64::from(home_index) - home_way as u64 + way as u64;
        if is_known {
            Claim::Made(Ticket { identity, salt, empty_at, index })
        } else {
            Claim::Withdrawn
        }
    }
}

/// One swap names the resident and removes the pin.
#[inline(always)]
fn publish_at_home(home: &impl Atomic, emptied: Header, identity: u64, absence: &Absence) -> bool {
    let filled = emptied.with_identity(identity).with_spills(absence.spills);
    let is_known = home.compare_exchange(emptied.0 + Header::PIN, filled.0, AcqRel);
    if !is_known {
        home.fetch_add(Header::PIN.wrapping_neg(), Release);
    }
    is_known
}

/// Names the resident in its slot, and then lists that slot at home. The slot's header is changed
/// by additions, because it is also the home of other keys, whose claims go on meanwhile.
#[inline(always)]
fn publish_spilled<W: Atomic>(
    home: &W,
    slot: &W,
    bit: u64,
    identity: u64,
    absence: &Absence,
) -> bool {
    let mut seen = absence.home;
    // While the home lists this way, naming the newcomer would make it known before its time.
    if seen.spills() & bit != 0 {
        let unlisted = seen.with_spills(absence.spills & !bit);
        if !home.compare_exchange(seen.0, unlisted.0, AcqRel) {
            slot.fetch_add(Header::PIN.wrapping_neg(), Release);
            return false;
        }
        seen = unlisted;
    }
    slot.fetch_add(identity, Release);
    let is_known = home.compare_exchange(seen.0, seen.with_spills(absence.spills | bit).0, AcqRel);
    let undone = if is_known { Header::PIN } else { Header::PIN + identity };
    slot.fetch_add(undone.wrapping_neg(), Release);
    is_known
}
