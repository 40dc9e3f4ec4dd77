//! Which connections this side has opened or accepted.
//!
//! They are recorded on the way out, with the addresses that they have on the wire. An incoming
//! packet adds one only by finishing a TCP handshake, so a forged flood can add none.

pub mod clients;
pub mod entry;
pub mod handshakes;
mod maps;
pub mod table;

pub use maps::{ConnectionMaps, Room};
