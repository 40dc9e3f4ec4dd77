//! From a frame's bytes to a [`Packet`]. Nothing here knows of rules or maps.

pub mod bare;
pub mod connection;
mod flow;
mod frame;
mod identity;
mod inner;
pub mod ip;
pub mod marking;
mod packet;
mod source;
pub mod upkeep;

pub use flow::{MOST_SEGMENTS, count_segments, flow};
pub use frame::{Frame, Wire, header_in};
pub use identity::identify_dhcp_client;
pub use inner::{MAX_LABELS, is_tunnel, unwrap_labels, unwrap_tunnel};
pub use packet::{Field, Flow, Kind, Origin, Packet, Piece};
pub use source::{MAX_VLAN_TAGS, origin};
