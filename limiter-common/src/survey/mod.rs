//! What traffic is usual, and which part of it is far above that.
//!
//! Only samples come here. Two CPUs may overwrite each other's counts, which costs one sample.

pub mod part;
pub mod rates;
