//! Each CPU's counters and drop cache, which lie one after the other.

use std::{ops::Deref, slice};

use limiter_common::layout::{
    cpu::{CachedDrop, Cpu, MOST_CACHED_DROPS},
    word::{Shared, Word},
};

/// A NIC spreads sources over the CPUs, so the more there are, the fewer each has to cache.
const CACHED_DROPS_IN_ALL: u32 = 32_768;
const FEWEST_CACHED_DROPS: u32 = 2048;

pub struct Cpus {
    words: Box<dyn Deref<Target = [Word]> + Send + Sync>,
    /// In words.
    each: usize,
}

impl Cpus {
    /// The bytes that each gets on a host with so many.
    pub fn bytes_for_each_of(cpus: u32) -> usize {
        let entries = (CACHED_DROPS_IN_ALL / cpus.next_power_of_two())
            .clamp(FEWEST_CACHED_DROPS, MOST_CACHED_DROPS);
        size_of::<Cpu>() + entries as usize * size_of::<CachedDrop>()
    }

    /// One CPU, in this process.
    pub fn one() -> Self {
        let bytes = Self::bytes_for_each_of(1);
        Self::new(bytemuck::zeroed_slice_box::<Word>(bytes / size_of::<Word>()), bytes)
    }

    pub fn new(
        words: impl Deref<Target = [Word]> + Send + Sync + 'static,
        bytes_each: usize,
    ) -> Self {
        Self { words: Box::new(words), each: bytes_each / size_of::<Word>() }
    }

    pub fn bytes_each(&self) -> usize {
        self.each * size_of::<Word>()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Cpu> {
        self.words.chunks_exact(self.each).map(|words| &cast(words)[0])
    }

    pub fn drop_caches(&self) -> impl Iterator<Item = &[CachedDrop]> {
        let counters = size_of::<Cpu>() / size_of::<Word>();
        self.words.chunks_exact(self.each).map(move |words| cast(&words[counters..]))
    }

    pub fn drop_cache_mask(&self) -> u64 {
        self.drop_caches().next().map_or(0, |cache| cache.len() as u64 - 1)
    }
}

/// As many as fit.
fn cast<T: Shared>(words: &[Word]) -> &[T] {
    const { assert!(align_of::<T>() == align_of::<Word>()) };
    // SAFETY: `T` is made of words and is aligned like one, and so many of it lie in the slice.
    unsafe { slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words) / size_of::<T>()) }
}

#[test]
fn a_cpu_takes_less_where_there_are_many() {
    let kibibytes = [1, 4, 5, 8, 12, 448].map(|cpus| Cpus::bytes_for_each_of(cpus) / 1024);
    assert_eq!(kibibytes, [384, 384, 256, 256, 192, 192]);
}
