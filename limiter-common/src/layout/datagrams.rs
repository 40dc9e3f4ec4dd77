//! What the first fragments of recent datagrams said, for their later fragments.

use bytemuck::{Pod, Zeroable};

use super::{key::Address, word::Word};

/// A flood of a million first fragments a second leaves each entry 30 ms, and the fragments of one
/// datagram are sent back to back.
pub const ENTRIES: u32 = 1 << 15;

/// A checksum, and then a [`Datagram`]. One cache line.
#[repr(C)]
#[derive(Zeroable)]
pub struct DatagramEntry {
    pub checksum: Word,
    pub words: [Word; 6],
    unused: Word,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Datagram {
    /// In a tunnel, a later fragment lacks even these.
    pub source: Address,
    pub destination: Address,
    pub expires_at: u64,
    pub source_port: u16,
    pub port: u16,
    pub protocol: u8,
    pub ttl: u8,
    /// Bit 0 is set for a source in IPv6, bit 1 for a destination, and bit 2 for a reply.
    pub flags: u8,
    /// The plan of its rule, or one of the two below.
    pub rule: u8,
}

impl Datagram {
    /// The first fragment reached no rule, or there were two that disagreed.
    pub const NO_RULE: u8 = 0;
    pub const REPLY: u8 = u8::MAX;
}
