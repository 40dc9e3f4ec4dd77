//! The pinned maps of connections. Each room has a directory, which goes when no policy needs it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use aya::EbpfLoader;
use limiter_common::{
    connections::{ConnectionMaps, Room, entry::Entry},
    layout::{
        connections::{CLIENT_CELLS, ClientCell, HANDSHAKES, LINES, Line, Tracker},
        word::Word,
    },
};

use super::mapped::Mapped;
use crate::plan::Tracking;

/// A map's name in the object, its room, its pin there, and its number of entries.
struct Pin(&'static str, Room, &'static str, u32);

const TRACKER: Pin = Pin("TRACKER", Room::Opened, "tracker", 1);
const OPENED: Pin = Pin("OPENED", Room::Opened, "table", LINES);
const UDP_CLIENTS: Pin = Pin("UDP_CLIENTS", Room::Opened, "udp-clients", CLIENT_CELLS);
const ACCEPTED: Pin = Pin("ACCEPTED", Room::Accepted, "table", LINES);
const HANDSHAKE_NOTES: Pin = Pin("HANDSHAKES", Room::Accepted, "handshakes", HANDSHAKES);

impl Pin {
    fn path(&self, dir: &Path) -> PathBuf {
        room_dir(dir, self.1).join(self.2)
    }
}

pub fn room_dir(dir: &Path, room: Room) -> PathBuf {
    dir.join(match room {
        Room::Opened => "opened",
        Room::Accepted => "accepted",
    })
}

pub fn use_pins(loader: &mut EbpfLoader, dir: &Path, room: Room) -> Result<()> {
    std::fs::create_dir_all(room_dir(dir, room))?;
    for pin in [TRACKER, OPENED, UDP_CLIENTS, ACCEPTED, HANDSHAKE_NOTES] {
        if pin.1 == room {
            loader.map_pin_path(pin.0, pin.path(dir)).map_max_entries(pin.0, pin.3);
        }
    }
    Ok(())
}

/// What a room takes, with the notes that go with it.
pub fn bytes_of(room: Room) -> u64 {
    let notes = match room {
        Room::Opened => CLIENT_CELLS as usize * size_of::<ClientCell>(),
        Room::Accepted => HANDSHAKES as usize * size_of::<Word>(),
    };
    (LINES as usize * size_of::<Line>() + notes) as u64
}

pub fn open_tracker(dir: &Path) -> Result<Mapped<Tracker>> {
    Mapped::open(&TRACKER.path(dir))
}

pub struct Connections {
    tracker: Mapped<Tracker>,
    opened: Mapped<Line>,
    udp_clients: Mapped<ClientCell>,
    accepted: Option<Mapped<Line>>,
}

impl Connections {
    pub fn open(dir: &Path, tracking: Tracking) -> Result<Option<Self>> {
        if tracking == Tracking::Off {
            return Ok(None);
        }
        let accepted = (tracking == Tracking::All).then(|| Mapped::open(&ACCEPTED.path(dir)));
        Ok(Some(Self {
            tracker: open_tracker(dir)?,
            opened: Mapped::open(&OPENED.path(dir))?,
            udp_clients: Mapped::open(&UDP_CLIENTS.path(dir))?,
            accepted: accepted.transpose()?,
        }))
    }

    pub fn state(&self) -> &Tracker {
        &self.tracker[0]
    }

    /// The connections that hold on to their places. Nothing for a room that is not in use.
    pub fn count(&self, room: Room, now: u64) -> Option<u64> {
        let entries =
            self.lines(room)?.iter().flat_map(|line| &line.0).map(|word| Entry(word.own()));
        Some(entries.filter(|entry| entry.is_live(now) && !entry.gives_way(now)).count() as u64)
    }

    fn lines(&self, room: Room) -> Option<&[Line]> {
        match room {
            Room::Opened => Some(&self.opened),
            Room::Accepted => self.accepted.as_deref(),
        }
    }
}

impl ConnectionMaps for Connections {
    fn tracker(&self) -> Option<&Tracker> {
        self.tracker.first()
    }

    fn connection_line(&self, room: Room, index: u32) -> Option<&Line> {
        self.lines(room)?.get(index as usize)
    }

    fn client_cell(&self, index: u32) -> Option<&ClientCell> {
        self.udp_clients.get(index as usize)
    }
}
