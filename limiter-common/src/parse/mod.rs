//! From a frame's bytes to a packet.

pub mod flow;
pub mod marking;
pub mod source;
