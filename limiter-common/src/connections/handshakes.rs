//! Notes of the SYN-ACKs that this side has sent. A flood draws those at will, so a connection is
//! accepted only when its peer acknowledges one, which proves the peer's address.

use super::{
    entry::{Entry, Phase},
    maps::ConnectionMaps,
};
use crate::layout::{connections::HANDSHAKES, key::stir, word::Word};

#[inline(always)]
pub fn begin(maps: &impl ConnectionMaps, hash: u64, sequence: u32, now: u64) {
    if let Some(note) = note_of(maps, hash) {
        note.set(Entry::new(stir(hash, sequence.wrapping_add(1).into()), Phase::Brief, now).0);
    }
}

#[inline(always)]
pub fn is_finished_by(maps: &impl ConnectionMaps, hash: u64, acknowledged: u32, now: u64) -> bool {
    let note = Entry(note_of(maps, hash).map_or(0, Word::own));
    note.is_of(stir(hash, acknowledged.into())) && note.is_live(now)
}

/// Whether any recent handshake has had this one's note, or has overwritten it.
#[inline(always)]
pub fn may_be_under_way(maps: &impl ConnectionMaps, hash: u64, now: u64) -> bool {
    note_of(maps, hash).is_some_and(|note| Entry(note.own()).is_live(now))
}

#[inline(always)]
fn note_of(maps: &impl ConnectionMaps, hash: u64) -> Option<&Word> {
    maps.handshake((hash >> 32) as u32 % HANDSHAKES)
}
