//! The kernel's maps of connections.

use super::{Kernel, maps};
use crate::{
    connections::{ConnectionMaps, Room},
    layout::{
        connections::{ClientCell, Line, Tracker},
        word::Word,
    },
};

impl ConnectionMaps for Kernel {
    #[inline(always)]
    fn tracker(&self) -> Option<&Tracker> {
        maps::TRACKER.get(0)
    }

    #[inline(always)]
    fn connection_line(&self, room: Room, index: u32) -> Option<&Line> {
        // Hidden, or the two lookups become one through a pointer, which the kernel cannot inline.
        match room {
            Room::Opened => maps::OPENED.get(index).inspect(|_| _ = core::hint::black_box(0u8)),
            Room::Accepted => maps::ACCEPTED.get(index),
        }
    }

    #[inline(always)]
    fn handshake(&self, index: u32) -> Option<&Word> {
        maps::HANDSHAKES.get(index)
    }

    #[inline(always)]
    fn client_cell(&self, index: u32) -> Option<&ClientCell> {
        maps::UDP_CLIENTS.get(index)
    }
}
