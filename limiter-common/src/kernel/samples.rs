//! Copies frames into the ring that `limiter capture` reads.

use core::ffi::c_void;

use crate::{
    layout::{
        samples::{SNAP_LENGTH, Sample},
        survey::HEAD_BYTES,
        word::Word,
    },
    opaque::{bounded, opaque},
};
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;

use super::{clock, maps};

/// `copy` fills a buffer with the frame's first bytes, and gives zero if it did.
#[inline(always)]
pub fn send(length: u32, copy: impl FnOnce(*mut c_void, u32) -> i64) -> Option<()> {
    let mut entry = maps::SAMPLES.reserve::<Sample>(0)?;
    let sample = entry.as_mut_ptr();
    // SAFETY: the entry is this program's until it is submitted.
    let bytes = unsafe {
        (*sample).time = clock::now();
        (*sample).length = length.into();
        &raw mut (*sample).bytes
    };
    // From 1 to the snap length, in a form whose bounds every verifier follows.
    let count = opaque(u64::from(length).wrapping_sub(1)).min(SNAP_LENGTH as u64 - 1) + 1;
    match copy(bytes.cast(), count as u32) {
        0 => entry.submit(BPF_RB_NO_WAKEUP.into()),
        _ => entry.discard(BPF_RB_NO_WAKEUP.into()),
    }
    Some(())
}

pub type Head = [Word; HEAD_BYTES / 8];

#[inline(always)]
pub fn copy_head(length: u32, head: &Head, copy: impl FnOnce(*mut c_void, u32) -> i64) {
    // From one up, in a way that the verifier can follow.
    let count = bounded::<HEAD_BYTES>(length.min(HEAD_BYTES as u32).wrapping_sub(1)) + 1;
    copy(head.as_ptr().cast_mut().cast(), count as u32);
}
