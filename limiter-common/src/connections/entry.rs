//! A connection in one word: part of its hash, its phase, and when it was last in use.

use bytemuck::NoUninit;

/// Time is kept in units of about four seconds, so a busy connection is seldom written.
const UNIT_BITS: u32 = 32;
const TIME_BITS: u32 = 25;
const PHASE_BITS: u32 = 3;
const TAG_SHIFT: u32 = TIME_BITS + PHASE_BITS;
const TIME_MASK: u64 = (1 << TIME_BITS) - 1;

const fn units(seconds: u64) -> u64 {
    (seconds * 1_000_000_000).div_ceil(1 << UNIT_BITS)
}

/// These two are conntrack's. The first also has to outlast a note of a [client](super::clients).
const SHORT_LIFE: u64 = units(180);
const LONG_LIFE: u64 = units(5 * 86_400);

/// After so long without a packet, a connection gives way to one that finds no free place.
const SHORT_CLAIM: u64 = units(30);
/// TCP's keepalives come this far apart.
const LONG_CLAIM: u64 = units(2 * 3600 + 60);

/// Bit 0 gives it the long life, and bit 1 the long claim to its place.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
pub enum Phase {
    /// UDP, a ping, or a SYN that has had no answer.
    Brief = 0b000,
    /// This side has sent a FIN or a RST.
    Closing = 0b100,
    /// Only the peer's word, which may be forged, says that it has begun or been reset.
    Unconfirmed = 0b001,
    Open = 0b011,
}

/// What a packet does to its connection.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
pub enum Event {
    Nothing,
    /// In either direction.
    Datagram,
    SegmentSent,
    FinSent,
    ResetSent,
    ResetReceived,
    End,
}

/// Set in the hash of a new connection that this host only forwards. Lookups ignore it.
pub const FORWARDED: u64 = 2;

/// Zero is a free place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry(pub u64);

impl Entry {
    #[inline(always)]
    pub fn new(hash: u64, phase: Phase, now: u64) -> Self {
        Self(tag_of(hash) << TAG_SHIFT).renewed(phase, now)
    }

    #[inline(always)]
    pub fn is_of(self, hash: u64) -> bool {
        self.0 >> TAG_SHIFT | FORWARDED == tag_of(hash) | FORWARDED
    }

    #[inline(always)]
    pub fn is_forwarded(self) -> bool {
        self.0 >> TAG_SHIFT & FORWARDED != 0
    }

    #[inline(always)]
    pub fn is_live(self, now: u64) -> bool {
        let life = SHORT_LIFE + (self.0 >> TIME_BITS & 1) * (LONG_LIFE - SHORT_LIFE);
        self.0 != 0 && self.idle(now) <= life
    }

    #[inline(always)]
    pub fn gives_way(self, now: u64) -> bool {
        self.idle(now) > SHORT_CLAIM + (self.0 >> (TIME_BITS + 1) & 1) * (LONG_CLAIM - SHORT_CLAIM)
    }

    #[inline(always)]
    pub fn after(self, event: Event, now: u64) -> Self {
        match event {
            Event::Datagram => self.renewed(Phase::Brief, now),
            Event::SegmentSent if !self.is_in(Phase::Closing) => self.renewed(Phase::Open, now),
            Event::SegmentSent | Event::FinSent => self.renewed(Phase::Closing, now),
            // A peer can draw a RST at will, so one must not keep its connection alive.
            Event::ResetSent if self.is_in(Phase::Open) || self.is_in(Phase::Unconfirmed) => {
                self.renewed(Phase::Closing, now)
            }
            Event::ResetReceived if self.is_in(Phase::Open) => {
                self.renewed(Phase::Unconfirmed, now)
            }
            Event::End => Self(0),
            Event::Nothing | Event::ResetSent | Event::ResetReceived => self,
        }
    }

    #[inline(always)]
    fn renewed(self, phase: Phase, now: u64) -> Self {
        let tag = self.0 >> TAG_SHIFT << TAG_SHIFT;
        Self(tag | (phase as u64) << TIME_BITS | now >> UNIT_BITS & TIME_MASK)
    }

    #[inline(always)]
    fn is_in(self, phase: Phase) -> bool {
        self.0 >> TIME_BITS & ((1 << PHASE_BITS) - 1) == phase as u64
    }

    /// One is added, as another CPU may have read the clock an instant later.
    #[inline(always)]
    fn idle(self, now: u64) -> u64 {
        ((now >> UNIT_BITS) + 1).wrapping_sub(self.0) & TIME_MASK
    }
}

/// The low 36 bits, and never zero.
#[inline(always)]
fn tag_of(hash: u64) -> u64 {
    hash & (u64::MAX >> TAG_SHIFT) | 1
}
