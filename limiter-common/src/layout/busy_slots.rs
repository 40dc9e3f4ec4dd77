//! Points a cluster to the busy buckets, so that it never scans the table. Part of the pinned format.

use bytemuck::Zeroable;

use crate::{
    layout::{plan::BucketPlan, word::Word},
    pipeline::host::Host,
    table::Slot,
};

pub const SIGHTINGS: usize = 8192;

/// One CPU's ring of slots, which overwrites what nobody has read.
#[repr(C)]
#[derive(Zeroable)]
pub struct BusySlots {
    /// How many were ever written.
    pub written: Word,
    padding: [Word; 7],
    slots: [Word; SIGHTINGS],
}

impl BusySlots {
    #[inline(always)]
    pub fn at(&self, position: u64) -> &Word {
        &self.slots[position as usize % SIGHTINGS]
    }

    #[inline(always)]
    pub fn push(&self, slot: u32) {
        let written = self.written.get();
        self.at(written).set(slot.into());
        self.written.set(written + 1);
    }
}

impl BucketPlan {
    /// The slot's count of what this bucket charges for, and what a frame adds to it.
    #[inline(always)]
    pub fn usage<'a>(&self, slot: &'a Slot, packets: u64, size: u32) -> (&'a Word, u64) {
        match self.bucket.cost_per_byte {
            0 => (&slot.passed.packets, packets),
            _ => (&slot.passed.bytes, size.into()),
        }
    }
}

/// Reports a slot whose count has just passed a round number. A spoofed source never gets that far.
#[inline(always)]
pub fn note(host: &impl Host, plan: &BucketPlan, (count, step): (&Word, u64), index: u32) {
    if count.get() & plan.busy_mask < step {
        host.sight(index);
    }
}
