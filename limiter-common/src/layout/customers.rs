//! Customers' accounts, and the tables that lead from an address to one.

pub const MAX_CUSTOMERS: usize = 250_000;
