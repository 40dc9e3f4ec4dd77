//! The parts of fair sharing: who is known, who has sent lately, how much each has been given, and
//! the floor that follows from that. docs/fair-sharing.md shows how they fit together.
//!
//! None of this has to be exact, as the limit's own bucket keeps the bound. So words are read and
//! written plainly, and an update that another CPU overwrites is simply lost.

pub mod floor;
pub mod history;
pub mod known;
pub mod pace;
pub mod recent;
pub mod signature;
pub mod usage;
