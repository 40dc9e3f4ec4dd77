//! Network devices: their drivers, qdiscs and filters.

pub mod driver;
mod interface;
mod netlink;
pub mod tc;

pub use interface::{Interface, Mode};
pub(crate) use netlink::netlink;
