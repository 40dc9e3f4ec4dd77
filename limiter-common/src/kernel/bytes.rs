//! Copies bytes out of a frame, whichever of its buffers they lie in.
//!
//! `copy` is one of the kernel's helpers, which fill a buffer and give zero on success.

use core::{ffi::c_void, mem::MaybeUninit};

use crate::{opaque::bounded, parse::Wire};

#[inline(always)]
pub fn copy_header<T: Wire>(copy: impl FnOnce(*mut c_void, u32) -> i64) -> Option<T> {
    /// The verifier allows only aligned access to the stack.
    #[repr(C, align(8))]
    struct Aligned<T>(MaybeUninit<T>);

    let mut header = Aligned(MaybeUninit::<T>::uninit());
    let is_filled = copy(header.0.as_mut_ptr().cast(), size_of::<T>() as u32) == 0;
    // SAFETY: any bytes are a valid `T`.
    is_filled.then(|| unsafe { header.0.assume_init() })
}

/// For a number of bytes that is not a constant.
#[inline(always)]
pub fn copy_out(count: u32, copy: impl FnOnce(*mut c_void, u32) -> i64) -> Option<[u8; 16]> {
    let mut words = [0u64; 2];
    // From 1 to 16, in a form whose bounds every verifier follows.
    let count = bounded::<16>(count.wrapping_sub(1)) as u32 + 1;
    // SAFETY: both types are 16 bytes, of which any value is valid.
    (copy(words.as_mut_ptr().cast(), count) == 0).then(|| unsafe { core::mem::transmute(words) })
}
