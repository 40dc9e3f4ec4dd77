//! Who has sent UDP to each local port in the last minute or two. A datagram to such a client is an
//! answer, and opens no connection.
//!
//! A table of clients could be flushed by a flood. A Bloom filter only fills up, so that it takes
//! everyone for a client. Each port has its own, and a flood on one leaves the others as they are.

use super::maps::ConnectionMaps;
use crate::{
    layout::{
        connections::{CLIENT_CELLS_OF_A_PORT, ClientCell},
        key::{Address, stir},
    },
    opaque::bounded,
};

/// An epoch is 69 seconds, and a note lasts until the end of the next one.
const EPOCH_BITS: u32 = 36;

/// The rest of a word says which epoch it is of.
const FILTER_BITS: u32 = 48;

/// An address, as the filters know it.
#[derive(Clone, Copy)]
pub struct Client {
    cell: u32,
    bits: u64,
}

impl Client {
    #[inline(always)]
    pub fn new(address: Address, secret: u64) -> Self {
        let hash = stir(stir(secret, address.high), address.low);
        let bit = |byte: u64| 1 << (((byte & 0xff) * u64::from(FILTER_BITS)) >> 8);
        Self {
            cell: (hash >> 32) as u32 % CLIENT_CELLS_OF_A_PORT,
            bits: bit(hash) | bit(hash >> 8),
        }
    }

    #[inline(always)]
    pub fn note(self, maps: &impl ConnectionMaps, port: u32, now: u64) {
        let Some(cell) = self.cell_at(maps, port) else { return };
        let epoch = now >> EPOCH_BITS;
        let word = &cell.0[bounded::<2>(epoch as u32)];
        let seen = word.own();
        if self.is_in(seen, epoch) {
            return;
        }
        // A swap fails only if another CPU has begun the epoch first.
        if is_of(seen, epoch) || !word.replace(seen, epoch << FILTER_BITS | self.bits) {
            word.set_bits(self.bits);
        }
    }

    /// Never false for an address that was noted within the last epoch's length.
    #[inline(always)]
    pub fn has_sent_to(self, maps: &impl ConnectionMaps, port: u32, now: u64) -> bool {
        let Some(cell) = self.cell_at(maps, port) else { return false };
        let is_in = |epoch: u64| self.is_in(cell.0[bounded::<2>(epoch as u32)].own(), epoch);
        let epoch = now >> EPOCH_BITS;
        is_in(epoch) || is_in(epoch.wrapping_sub(1))
    }

    #[inline(always)]
    fn is_in(self, word: u64, epoch: u64) -> bool {
        is_of(word, epoch) && word & self.bits == self.bits
    }

    #[inline(always)]
    fn cell_at(self, maps: &impl ConnectionMaps, port: u32) -> Option<&ClientCell> {
        maps.client_cell(port * CLIENT_CELLS_OF_A_PORT + self.cell)
    }
}

#[inline(always)]
fn is_of(word: u64, epoch: u64) -> bool {
    (word >> FILTER_BITS) as u16 == epoch as u16
}
