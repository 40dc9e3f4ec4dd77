//! Frames on their way to `limiter capture`.

use bytemuck::{Pod, Zeroable};

/// A whole frame at the usual MTU, with room for tags.
pub const SNAP_LENGTH: usize = 1536;

pub const RING_BYTES: u32 = 1 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sample {
    pub time: u64,
    /// The frame's length, of which at most [`SNAP_LENGTH`] bytes follow.
    pub length: u64,
    pub bytes: [u8; SNAP_LENGTH],
}
