//! The structures that the kernel and userspace share, with no behaviour beyond reading a field.
//!
//! [`plan`], [`classifier`] and [`meter`] belong to one loaded program. All the rest is pinned,
//! so a change to it needs a new format and a migration.

pub mod ban_filter;
pub mod bans;
pub mod busy_slots;
pub mod classifier;
pub mod connections;
pub mod control;
pub mod counters;
pub mod cpu;
pub mod customers;
pub mod datagrams;
pub mod key;
pub mod log;
pub mod meter;
pub mod plan;
pub mod queueing;
pub mod samples;
pub mod sharing;
pub mod slot;
pub mod survey;
pub mod word;
