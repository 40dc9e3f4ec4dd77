//! From a packet to a list entry, a ban or a rule. Nothing here knows of meters.

mod bans;
pub mod customers;
pub mod payload;
pub mod ranges;
mod rules;

pub use bans::{BanLookup, ban_length, mark_banned, may_be_banned};
pub use rules::{Missing, before, by_destination, by_flow, by_protocol, first_of};

/// The immutable tables that a policy is compiled to.
pub trait LookupTables {
    /// `None` only past the end, which a sound plan never asks for.
    fn entry(&self, index: u32) -> Option<u64>;

    /// The tables of fields and patterns have a fixed size, and so are quicker to reach.
    fn field_entry(&self, index: u32) -> u64;
}
