//! The memory of the flood filter, and its constants for one policy.

use bytemuck::{Pod, Zeroable};

use super::{key::KeyHash, word::Word};

/// 1 MiB of cells, which stays in a CPU's cache.
const INDEX_BITS: u32 = 17;

/// All zero in a program that has no flood filter.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct FilterPlan {
    /// How long the deepest debt in the table takes to run out.
    pub warm_up_nanoseconds: u64,
    /// The largest debt that a cell takes on. In the limit's units, as are the rest.
    pub most_cost: u64,
    /// A cell that is further ahead of the clock than this was written a lap ago.
    pub horizon: u64,
    pub least_margin: u64,
    /// What accrues while a silent source becomes a stranger.
    pub absence: u64,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct FloodFilter {
    /// When the filter opens and when it closes. Zero outside a flood.
    pub schedule: Word,
    padding: [Word; 7],
    cells: [Word; 1 << INDEX_BITS],
}

impl FloodFilter {
    #[inline(always)]
    pub fn cell(&self, hash: KeyHash) -> &Word {
        &self.cells[(hash.0 >> (u64::BITS - INDEX_BITS)) as usize]
    }
}
