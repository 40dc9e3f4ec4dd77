//! A per-CPU cache of the sources just refused.
//!
//! A flooder that is on hold is refused again until the kernel's tick advances, without the
//! precise clock or the shared table. Its drops gather here, so no cache line bounces between CPUs.

use bytemuck::Zeroable;

use crate::{
    layout::{key::KeyHash, word::Word},
    opaque::opaque,
    pipeline::host::Host,
    table::Slot,
};

const ENTRIES: usize = 8192;

/// Pending packets take the low bits of a word and their bytes the rest, for a single addition.
const PACKET_BITS: u32 = 24;

/// Pending drops are written back at this count, long before either half could overflow.
const WRITE_BACK_AT: u64 = 1 << 20;

#[repr(C)]
#[derive(Zeroable)]
pub struct Refusals(pub [Refusal; ENTRIES]);

impl Refusals {
    /// The two entries that a key can be in, which share a cache line.
    #[inline(always)]
    fn pair(&self, hash: KeyHash) -> [&Refusal; 2] {
        let index = (hash.0 >> 32) as usize % ENTRIES;
        [&self.0[index], &self.0[index ^ 1]]
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash) -> Option<&Refusal> {
        let [first, _] = self.pair(hash);
        if first.hash.get() == hash.0 {
            return Some(first);
        }
        // Worked out afresh, so that the first probe keeps nothing alive for this one.
        core::hint::cold_path();
        let [_, second] = self.pair(KeyHash(opaque(hash.0)));
        (second.hash.get() == hash.0).then_some(second)
    }

    /// The key's first entry, unless a source that is being refused now has it.
    #[inline(always)]
    fn vacancy(&self, hash: KeyHash, tick: u32) -> &Refusal {
        let [first, second] = self.pair(hash);
        if tick.wrapping_sub((first.hold.get() >> 32) as u32) > 1 { first } else { second }
    }
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Refusal {
    hash: Word,
    /// The tick of the last refusal, above that refusal.
    hold: Word,
    drops: Word,
    slot: Word,
}

/// Why a packet was refused, and the size from which its source's packets are now on hold.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Refused(pub u32);

impl Refused {
    /// No frame is this large.
    const NO_HOLD: u32 = (1 << 24) - 1;

    #[inline(always)]
    pub fn new(reason: u8, held_from_size: Option<u32>) -> Self {
        Self(held_from_size.unwrap_or(Self::NO_HOLD) << 8 | u32::from(reason))
    }

    #[inline(always)]
    pub fn reason(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    fn held_from_size(self) -> u32 {
        self.0 >> 8
    }
}

/// Counts a packet that the precise clock refused, and sets its source's hold.
#[inline(always)]
pub fn record(host: &impl Host, hash: KeyHash, slot: u32, size: u32, refused: Refused) {
    let Some(cpu) = host.cpu() else { return };
    let tick = u64::from(host.tick());
    // Held packets are never sampled, which keeps the check off their path.
    if refused.held_from_size() != Refused::NO_HOLD && cpu.samples_left.get() == 0 {
        cpu.cached_at_tick.set(tick);
    }
    let entry = cpu.refusals.find(hash).unwrap_or_else(|| cpu.refusals.vacancy(hash, tick as u32));
    entry.hold.set(tick << 32 | u64::from(refused.0));
    entry.count(host, hash, slot, size);
}

/// Drops that belong to a slot and have not reached it yet.
pub struct Pending {
    pub slot: u32,
    pub hash: KeyHash,
    pub packets: u64,
    pub bytes: u64,
}

impl Refusal {
    /// Counts the packet and gives the reason, if its source is on hold.
    #[inline(always)]
    pub fn repeat(&self, tick: u32, size: u32) -> Option<u8> {
        let hold = self.hold.get();
        let refused = Refused(hold as u32);
        if (hold >> 32) as u32 != tick || size < refused.held_from_size() {
            return None;
        }
        self.gather(1, size);
        Some(refused.reason())
    }

    #[inline(always)]
    fn count(&self, host: &impl Host, hash: KeyHash, index: u32, size: u32) {
        let pending = self.pending();
        if pending.hash == hash && pending.slot == index && pending.packets < WRITE_BACK_AT {
            return self.gather(host.segments(), size);
        }
        self.drops.set(0);
        self.slot.set(index.into());
        self.hash.set(hash.0);
        // A source has another slot once the table has been resized.
        if pending.packets != 0
            && let Some(slot) = host.slot(if pending.hash == hash { index } else { pending.slot })
            && pending.belongs_to(slot)
        {
            slot.dropped.add(pending.packets, pending.bytes);
        }
        // The first drop goes straight to the slot, where it marks an offender against eviction.
        if let Some(slot) = host.slot(index) {
            slot.dropped.add(host.segments(), size.into());
        }
    }

    #[inline(always)]
    pub fn pending(&self) -> Pending {
        let drops = self.drops.get();
        Pending {
            slot: self.slot.get() as u32,
            hash: KeyHash(self.hash.get()),
            packets: drops & ((1 << PACKET_BITS) - 1),
            bytes: drops >> PACKET_BITS,
        }
    }

    /// Sends pending drops to their source's slot in a resized table.
    pub fn follow(&self, pending: &Pending, slot: u32) {
        self.slot.replace(pending.slot.into(), slot.into());
    }

    #[inline(always)]
    fn gather(&self, packets: u64, size: u32) {
        self.drops.bump(u64::from(size) << PACKET_BITS | packets);
    }
}

impl Pending {
    /// False once the source has been evicted.
    #[inline(always)]
    pub fn belongs_to(&self, slot: &Slot) -> bool {
        slot.header().fingerprint() == self.hash.fingerprint()
    }
}
