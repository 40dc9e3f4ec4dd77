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
