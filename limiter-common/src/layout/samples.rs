//! Dropped frames on their way to `limiter capture`. Part of the pinned format.

use bytemuck::{Pod, Zeroable};

use crate::{layout::cpu::Cpu, parse::source::Frame};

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

/// A reader keeps granting small allowances, so sampling stops by itself when the reader dies.
#[inline(always)]
pub fn offer(cpu: &Cpu, frame: &impl Frame) {
    let left = cpu.samples_left.get();
    if left != 0 {
        cpu.samples_left.set(left - 1);
        frame.sample();
    }
}
