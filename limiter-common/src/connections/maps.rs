//! The maps that hold connections, wherever the data path runs.

use bytemuck::NoUninit;

use crate::layout::{
    connections::{ClientCell, Line, PORTS, Tracker},
    word::Word,
};

/// Each has a table of its own, so that clients cannot crowd out this side's own connections.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
pub enum Room {
    Opened,
    Accepted,
}

/// A host that tracks no connections has none of these.
pub trait ConnectionMaps {
    fn tracker(&self) -> Option<&Tracker> {
        None
    }

    fn connection_line(&self, _room: Room, _index: u32) -> Option<&Line> {
        None
    }

    fn handshake(&self, _index: u32) -> Option<&Word> {
        None
    }

    fn client_cell(&self, _index: u32) -> Option<&ClientCell> {
        None
    }
}

impl Tracker {
    /// False only if no connection has been opened from this port.
    #[inline(always)]
    pub fn has_opened_from(&self, port: u32) -> bool {
        self.word_of(port).own() >> (port % 64) & 1 != 0
    }

    #[inline(always)]
    pub fn note_opening_from(&self, port: u32) {
        if !self.has_opened_from(port) {
            self.word_of(port).set_bits(1 << (port % 64));
        }
    }

    #[inline(always)]
    fn word_of(&self, port: u32) -> &Word {
        &self.opening_ports[crate::opaque::bounded::<{ PORTS / 64 }>(port / 64)]
    }
}
