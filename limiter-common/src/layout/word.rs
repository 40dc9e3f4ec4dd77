//! A 64-bit cell shared between CPUs and with userspace.

use bytemuck::Zeroable;

#[repr(transparent)]
pub struct Word(core::sync::atomic::AtomicU64);

// SAFETY: every bit pattern is a valid `AtomicU64`.
unsafe impl Zeroable for Word {}

impl Word {
    /// Adds without a bus lock. Only for words that a single CPU writes.
    #[inline(always)]
    pub fn bump(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

#[cfg(not(target_arch = "bpf"))]
mod access {
    use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

    impl super::Word {
        #[inline]
        pub fn get(&self) -> u64 {
            self.0.load(Acquire)
        }

        #[inline]
        pub fn set(&self, value: u64) {
            self.0.store(value, Release);
        }

        /// Stores `value` after every earlier write has become visible.
        #[inline]
        pub fn publish(&self, value: u64) {
            self.set(value);
        }

        #[inline]
        pub fn add(&self, amount: u64) {
            self.0.fetch_add(amount, AcqRel);
        }

        pub fn update(&self, change: impl FnMut(u64) -> u64) {
            self.0.update(AcqRel, Acquire, change);
        }

        /// Stores `next` if the word still holds `seen`.
        #[inline]
        pub fn replace(&self, seen: u64, next: u64) -> bool {
            self.0.compare_exchange(seen, next, AcqRel, Acquire).is_ok()
        }
    }
}

// Load-acquire and store-release instructions need Linux 6.15, so plain accesses are volatile.
#[cfg(target_arch = "bpf")]
mod access {
    use core::intrinsics::{
        AtomicOrdering::{Relaxed, SeqCst},
        atomic_cxchg, atomic_xadd, atomic_xchg,
    };

    impl super::Word {
        #[inline(always)]
        pub fn get(&self) -> u64 {
            // SAFETY: the pointer is aligned and lives as long as `self`.
            unsafe { self.0.as_ptr().read_volatile() }
        }

        #[inline(always)]
        pub fn set(&self, value: u64) {
            // SAFETY: as in `get`.
            unsafe { self.0.as_ptr().write_volatile(value) }
        }

        #[inline(always)]
        pub fn publish(&self, value: u64) {
            // SAFETY: as in `get`.
            unsafe { atomic_xchg::<u64, { SeqCst }>(self.0.as_ptr(), value) };
        }

        #[inline(always)]
        pub fn add(&self, amount: u64) {
            // SAFETY: as in `get`.
            unsafe { atomic_xadd::<u64, u64, { Relaxed }>(self.0.as_ptr(), amount) };
        }

        #[inline(always)]
        pub fn replace(&self, seen: u64, next: u64) -> bool {
            // SAFETY: as in `get`.
            unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.as_ptr(), seen, next).1 }
        }
    }
}
