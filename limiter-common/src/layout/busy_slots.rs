//! Points a cluster to the busy buckets, so that it never scans the table.

use bytemuck::Zeroable;

use super::word::{Shared, Word};

pub const RING_LENGTH: usize = 8192;

/// Further CPUs share these. Of two pushes at the same instant one is lost, and its bucket is
/// reported again at its next round number.
pub const MOST_RINGS: u32 = 16;

/// A CPU's ring of slot indexes, which overwrites what nobody has read.
#[repr(C)]
#[derive(Zeroable)]
pub struct BusySlots {
    /// How many were ever written.
    pub written: Word,
    padding: [Word; 7],
    slots: [Word; RING_LENGTH],
}

// SAFETY: every field is made of words.
unsafe impl Shared for BusySlots {}

impl BusySlots {
    #[inline(always)]
    pub fn at(&self, position: u64) -> &Word {
        &self.slots[position as usize % RING_LENGTH]
    }

    #[inline(always)]
    pub fn push(&self, slot: u32) {
        let written = self.written.get();
        self.at(written).set(slot.into());
        self.written.set(written + 1);
    }
}
