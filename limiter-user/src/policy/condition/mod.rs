//! The values that a rule's conditions take, and their syntax.

mod icmp_type;
mod payload;
mod protocol;
mod span;
mod tcp_flags;

pub use icmp_type::IcmpType;
pub use payload::Payload;
pub use protocol::Protocol;
pub use span::{CodePoints, Lengths, Ports, Ttls};
pub use tcp_flags::TcpFlags;
