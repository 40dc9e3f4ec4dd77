//! Copies a few bytes out of a frame, where their number is not a constant.

use core::ffi::c_void;

use limiter_common::opaque::bounded;

/// `copy` is one of the kernel's helpers, which give zero on success.
#[inline(always)]
pub fn copy_out(count: u32, copy: impl FnOnce(*mut c_void, u32) -> i64) -> Option<[u8; 16]> {
    let mut words = [0u64; 2];
    // From 1 to 16, in a form whose bounds every verifier follows.
    let count = bounded::<16>(count.wrapping_sub(1)) as u32 + 1;
    // SAFETY: both types are 16 bytes, of which any value is valid.
    (copy(words.as_mut_ptr().cast(), count) == 0).then(|| unsafe { core::mem::transmute(words) })
}
