//! The parts of fair sharing: who is known, who has sent lately, how much each has been given, and
//! the floor that follows from that.
//!
//! None of this has to be exact, as the limit's own bucket keeps the bound. So words are read and
//! written plainly, and an update that another CPU overwrites is simply lost.
//!
//! Unknown sources have no history, so they are counted in groups: by class of recent packets, and
//! within that by signature. After half a second each class is sure of a 32nd of the rate, so that
//! known sources cannot keep newcomers out. A total below 5 packets a second is too small to divide
//! so.

pub mod floor;
pub mod history;
pub mod known;
pub mod pace;
pub mod recent;
pub mod signature;
pub mod usage;
