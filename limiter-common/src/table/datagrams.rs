//! Reads and writes the entries of datagrams, with no lock.
//!
//! An entry's checksum covers its contents and the datagram's hash. So one that belongs to another
//! datagram, or that two CPUs wrote at once, is simply not found.

use crate::layout::{
    datagrams::{Datagram, DatagramEntry},
    key::stir,
};

impl DatagramEntry {
    #[inline(always)]
    pub fn read(&self, hash: u64, now: u64) -> Option<Datagram> {
        let [a, b, c, d, e, f] = &self.words;
        let words = [a.get(), b.get(), c.get(), d.get(), e.get(), f.get()];
        let datagram: Datagram = bytemuck::cast(words);
        (self.checksum.get() == checksum(hash, words) && now < datagram.expires_at)
            .then_some(datagram)
    }

    #[inline(always)]
    pub fn write(&self, hash: u64, datagram: Datagram) {
        let words: [u64; 6] = bytemuck::cast(datagram);
        for (word, bits) in self.words.iter().zip(words) {
            word.set(bits);
        }
        self.checksum.set(checksum(hash, words));
    }
}

#[inline(always)]
fn checksum(hash: u64, [a, b, c, d, e, f]: [u64; 6]) -> u64 {
    stir(stir(stir(stir(stir(stir(hash, a), b), c), d), e), f)
}
