//! The sample of traffic that is always taken, and the usual rate of each part of it.

use bytemuck::{Pod, Zeroable};

use super::{
    key::Address,
    word::{Shared, Word},
};

/// Eight seconds of one busy CPU.
pub const SAMPLES: u32 = 8192;

pub const PARTS: usize = 4096;

/// What is kept of a frame: its headers, and the start of its payload.
pub const HEAD_BYTES: usize = 128;

#[repr(C)]
#[derive(Zeroable)]
pub struct Survey {
    pub crowd: Crowd,
    /// How many samples were ever written. They go round.
    pub written: Word,
    /// When the first was, or zero.
    pub began_at: Word,
    unused: [Word; 6],
    pub parts: [PartRates; PARTS],
}

/// The sources that come with a surge. They count as known only once they have passed without one.
#[repr(C)]
#[derive(Zeroable)]
pub struct Crowd {
    pub since: Word,
    pub until: Word,
    /// The most packets that it had in one of its first periods.
    pub size: Word,
    /// When the first of the surges began that have overlapped this one.
    pub first_since: Word,
    unused: [Word; 4],
}

/// Rates are in packets for each period, which is 2³⁰ ns.
#[repr(C)]
#[derive(Zeroable)]
pub struct PartRates {
    /// The period of the next two counts.
    pub period: Word,
    pub offered: Word,
    pub passed: Word,
    /// In 256ths. Only what passes becomes usual.
    pub usual: Word,
    /// Zero, unless the part is far above that.
    pub surge_since: Word,
    /// The most that has passed in one period of the surge.
    pub peak: Word,
    /// Not zero if it has been busy ever since the survey began, and so may be a flood all the same.
    pub is_unproven: Word,
    unused: Word,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub time: u64,
    pub source: Address,
    pub destination: Address,
    /// How many packets it stands for.
    pub weight: u32,
    /// Of each, from the IP header on.
    pub size: u32,
    pub frame_length: u32,
    /// Zero where the packet has none, as are the next two.
    pub source_port: u16,
    pub port: u16,
    pub tcp_flags: u8,
    pub protocol: u8,
    pub ttl: u8,
    /// What it was counted as: a row, and a [`Reason`](super::counters::Reason).
    pub row: u8,
    pub reason: u8,
    pub flags: u8,
    /// Not zero if the destination is in IPv6, which behind NAT64 the source is not.
    pub is_to_ipv6: u8,
    pub padding: u8,
}

impl Sample {
    pub const IP: u8 = 1;
    pub const IPV6: u8 = 2;
    pub const OUTGOING: u8 = 4;
    pub const REPLY: u8 = 8;
    pub const KNOWN: u8 = 16;
    pub const SPOOFED: u8 = 32;
    /// It lacks its protocol's header, as a later fragment does.
    pub const UNREADABLE: u8 = 64;
    /// It was dropped, or would have been if this were no dry run.
    pub const DROPPED: u8 = 128;

    #[inline(always)]
    pub fn is(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// Its first word is the time, which is zero while the rest is written.
#[repr(C)]
#[derive(Zeroable)]
pub struct SampleSlot {
    pub sample: [Word; size_of::<Sample>() / 8],
    pub head: [Word; HEAD_BYTES / 8],
}

// SAFETY: every field of each of these is made of words.
unsafe impl Shared for Survey {}
// SAFETY: as above.
unsafe impl Shared for SampleSlot {}
