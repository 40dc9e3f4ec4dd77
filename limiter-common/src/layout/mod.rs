//! The structures that the kernel and userspace share.

pub mod busy_slots;
pub mod control;
pub mod counters;
pub mod cpu;
pub mod key;
pub mod plan;
pub mod samples;
pub mod word;
