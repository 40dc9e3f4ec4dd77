//! Network devices: their drivers, qdiscs and filters.

pub mod driver;
mod interface;
pub mod netlink;
pub mod quirks;
pub mod stacking;
pub mod tc;

pub use interface::{Interface, Mode};
