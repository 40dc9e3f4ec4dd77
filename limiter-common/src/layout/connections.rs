//! The maps that say which connections cross the interface.

use bytemuck::Zeroable;

use super::word::{Shared, Word};

/// What each room is sure to hold. Its lines are then half full.
pub const CONNECTIONS: u32 = 1 << 20;

pub const WAYS: usize = 8;
pub const LINES: u32 = 2 * CONNECTIONS / WAYS as u32;

/// A million SYN-ACKs a second leave each note half a second.
pub const HANDSHAKES: u32 = 1 << 19;

pub const PORTS: usize = 1 << 16;
pub const CLIENT_CELLS_OF_A_PORT: u32 = 8;
pub const CLIENT_CELLS: u32 = PORTS as u32 * CLIENT_CELLS_OF_A_PORT;

/// One cache line, with a connection in each word.
#[repr(C)]
#[derive(Zeroable)]
pub struct Line(pub [Word; WAYS]);

/// Part of a Bloom filter of the addresses that have sent UDP to one port. It has a word for even
/// epochs, and one for odd.
#[repr(C)]
#[derive(Zeroable)]
pub struct ClientCell(pub [Word; 2]);

#[repr(C)]
#[derive(Zeroable)]
pub struct Tracker {
    /// A bit for each local port from which a connection has been opened. None is ever cleared.
    pub opening_ports: [Word; PORTS / 64],
    /// Until this time, connections from before the tracking began may still be unknown.
    pub warms_up_until: Word,
    /// Until this later one, UDP clients from before it may not have been heard yet.
    pub misses_clients_until: Word,
    /// How often a connection has found no room, and when one last did.
    pub overflows: Word,
    pub last_overflow: Word,
    reserved: [Word; 4],
}

// SAFETY: it is made of words.
unsafe impl Shared for Line {}
// SAFETY: as above.
unsafe impl Shared for ClientCell {}
// SAFETY: as above.
unsafe impl Shared for Tracker {}
