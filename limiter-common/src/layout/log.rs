//! The logs of accepted times behind sliding windows.

use bytemuck::{Pod, Zeroable};

use super::word::{Shared, Word};

pub const LOGS_IN_A_SET: usize = 8;

/// The most packets in a window.
pub const MAX_COUNT: u32 = 4096;

/// All the windows of a policy share one pool of logs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Pool {
    pub sets: u32,
    /// Times in each log's ring.
    pub length: u32,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct LogSet(pub [Log; LOGS_IN_A_SET]);

// SAFETY: every field is made of words.
unsafe impl Shared for LogSet {}

/// Describes one ring of times. The rings themselves are in a map of their own.
#[repr(C)]
#[derive(Zeroable)]
pub struct Log {
    pub(crate) state: Word,
    pub hash: Word,
    /// When its newest time leaves the window.
    pub expires: Word,
    /// How much is lost by forgetting it before then.
    pub weight: Word,
}

impl Log {
    #[inline(always)]
    pub fn state(&self) -> LogState {
        LogState(self.state.get())
    }
}

/// From the top: version (31 bits), lock (1), times held (16), next position in the ring (16).
#[derive(Clone, Copy, PartialEq, Eq, Zeroable)]
pub struct LogState(pub(crate) u64);

impl LogState {
    pub(crate) const LOCK: u64 = 1 << 32;

    #[inline(always)]
    pub fn filled(self) -> u32 {
        self.0 as u32 >> 16
    }

    #[inline(always)]
    pub(crate) fn head(self) -> u32 {
        self.0 as u16 as u32
    }

    /// Unlocked, with the next version.
    #[inline(always)]
    pub(crate) fn next(self, filled: u32, head: u32) -> Self {
        Self(((self.0 >> 33) + 1) << 33 | u64::from(filled << 16 | head))
    }
}
