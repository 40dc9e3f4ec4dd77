//! A 64-bit integer that CPUs share with each other and with userspace.

use core::sync::atomic::{
    AtomicU64,
    Ordering::{self, AcqRel, Acquire, Relaxed, Release},
};

use bytemuck::Zeroable;

/// What the table needs of memory. A model checker has its own implementation.
pub trait Atomic {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    /// Gives the value from before.
    fn fetch_add(&self, amount: u64, order: Ordering) -> u64;
    /// Stores `next` if the value is still `seen`. A failure orders nothing.
    fn compare_exchange(&self, seen: u64, next: u64, order: Ordering) -> bool;
}

/// A type that can be read through a reference while the kernel writes it.
///
/// # Safety
/// It is made of [`Word`]s and nothing else.
pub unsafe trait Shared: Sync {}

#[repr(transparent)]
#[derive(Default)]
pub struct Word(AtomicU64);

// SAFETY: every bit pattern is a valid `AtomicU64`.
unsafe impl Zeroable for Word {}
// SAFETY: it is a word.
unsafe impl Shared for Word {}

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.load(Acquire)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.store(value, Release);
    }

    /// [`Self::get`] in no order, for a word that only this CPU writes.
    #[inline(always)]
    pub fn own(&self) -> u64 {
        self.load(Relaxed)
    }

    /// Adds without a bus lock. Only for words that a single CPU writes.
    #[inline(always)]
    pub fn bump(&self, amount: u64) {
        self.store(self.own().wrapping_add(amount), Relaxed);
    }

    /// Stores `next` if the word still holds `seen`.
    #[inline(always)]
    pub fn replace(&self, seen: u64, next: u64) -> bool {
        self.compare_exchange(seen, next, AcqRel)
    }
}

#[cfg(not(target_arch = "bpf"))]
mod userspace {
    use super::{AcqRel, Atomic, Ordering, Word};

    impl Atomic for Word {
        #[inline]
        fn load(&self, order: Ordering) -> u64 {
            self.0.load(order)
        }

        #[inline]
        fn store(&self, value: u64, order: Ordering) {
            self.0.store(value, order);
        }

        #[inline]
        fn fetch_add(&self, amount: u64, order: Ordering) -> u64 {
            self.0.fetch_add(amount, order)
        }

        #[inline]
        fn compare_exchange(&self, seen: u64, next: u64, order: Ordering) -> bool {
            self.0.compare_exchange(seen, next, order, Ordering::Relaxed).is_ok()
        }
    }

    impl Word {
        #[inline]
        pub fn add(&self, amount: u64) {
            self.fetch_add(amount, AcqRel);
        }

        #[inline]
        pub fn set_bits(&self, bits: u64) {
            self.0.fetch_or(bits, AcqRel);
        }
    }
}

/// BPF has no load-acquire or store-release before Linux 6.15. On x86 every plain load and store
/// has that order anyway. Other CPUs get a second object, which is built with barriers.
#[cfg(target_arch = "bpf")]
mod kernel {
    use core::intrinsics::{
        AtomicOrdering::{Relaxed, SeqCst},
        atomic_cxchg, atomic_or, atomic_xadd,
    };

    use super::{Atomic, Ordering, Word};

    /// BPF has no fence either, but its atomic exchange is fully ordered, even on the stack.
    #[inline(always)]
    fn barrier(order: Ordering) {
        if cfg!(feature = "barriers") && !matches!(order, Ordering::Relaxed) {
            let mut scratch = 0u64;
            // SAFETY: it touches only `scratch`.
            unsafe {
                core::arch::asm!(
                    "{value} = xchg_64({scratch} + 0, {value})",
                    scratch = in(reg) &raw mut scratch,
                    value = inout(reg) 0u64 => _,
                );
            }
        }
    }

    impl Atomic for Word {
        #[inline(always)]
        fn load(&self, order: Ordering) -> u64 {
            // SAFETY: the pointer is aligned and lives as long as `self`.
            let value = unsafe { self.0.as_ptr().read_volatile() };
            barrier(order);
            value
        }

        #[inline(always)]
        fn store(&self, value: u64, order: Ordering) {
            barrier(order);
            // SAFETY: as in `load`.
            unsafe { self.0.as_ptr().write_volatile(value) }
        }

        #[inline(always)]
        fn fetch_add(&self, amount: u64, _: Ordering) -> u64 {
            // SAFETY: as in `load`.
            unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.as_ptr(), amount) }
        }

        #[inline(always)]
        fn compare_exchange(&self, seen: u64, next: u64, _: Ordering) -> bool {
            // SAFETY: as in `load`.
            unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.as_ptr(), seen, next).1 }
        }
    }

    impl Word {
        #[inline(always)]
        pub fn add(&self, amount: u64) {
            // SAFETY: as in `load`.
            unsafe { atomic_xadd::<u64, u64, { Relaxed }>(self.0.as_ptr(), amount) };
        }

        #[inline(always)]
        pub fn set_bits(&self, bits: u64) {
            // SAFETY: as in `load`.
            unsafe { atomic_or::<u64, u64, { SeqCst }>(self.0.as_ptr(), bits) };
        }
    }
}
