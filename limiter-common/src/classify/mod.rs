//! From a packet to a list entry, a ban or a rule.

pub mod bans;
pub mod ranges;
pub mod rules;
