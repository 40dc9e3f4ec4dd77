//! Which connections this side has opened or accepted.
//!
//! They are recorded on the way out, with the addresses that they have on the wire. An incoming
//! packet adds one only by finishing a TCP handshake, so a forged flood can add none.
//!
//! A SYN, a ping, or UDP to someone who is no client opens one. A SYN-ACK leaves only a note of its
//! sequence number, and the ACK that matches makes an accepted connection. A bit for each local
//! port says whether it has ever opened one, so a flood on a server's port costs no lookup.
//!
//! For the first 200 ms of tracking, stray ACKs count as established, and unconnected UDP opens a
//! connection only from a port of 32768 or more to a lower one. In that time, connections that
//! neither a socket nor conntrack knows of show themselves. For a minute, UDP the other way round
//! is taken for an answer.

pub mod clients;
pub mod entry;
pub mod handshakes;
mod maps;
pub mod table;

pub use maps::{ConnectionMaps, Room};
