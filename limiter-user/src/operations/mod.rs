//! What each changing command does, from its checks to its commit. None of it prints.

pub mod attach;
pub mod bans;
pub mod change;
mod interfaces;
pub mod mitigate;
pub mod reload;
