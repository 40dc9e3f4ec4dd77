//! Keeps the optimiser from turning code into something that BPF or its verifier cannot take.

/// The same value, at no cost, with nothing known about where it came from.
#[cfg(target_arch = "bpf")]
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: a move to itself changes nothing. (No instruction at all would give two lines of
    // source one offset, which the kernel rejects.)
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) value, options(pure, nomem, nostack)) };
    value
}

#[cfg(not(target_arch = "bpf"))]
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    value
}

/// `index` as a position in an array of `N` items, where `N` is a power of two. The compiler
/// drops a bounds check that it can prove, but the verifier has to see one.
#[inline(always)]
pub fn bounded<const N: usize>(index: u32) -> usize {
    const { assert!(N.is_power_of_two()) };
    opaque(index.into()) as usize % N
}
