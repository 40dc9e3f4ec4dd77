//! The data path of limiter. The same code runs in the kernel and in userspace: it reaches maps
//! and clocks only through [`host::Host`].
//!
//! This crate is internal to limiter and has no stable interface.
#![doc(hidden)]
#![no_std]
#![cfg_attr(
    target_arch = "bpf",
    feature(asm_experimental_arch, core_intrinsics),
    expect(internal_features, reason = "core has no compare-and-swap for BPF")
)]

pub mod bans;
pub mod bucket;
pub mod classify;
pub mod clock;
pub mod counters;
pub mod cpu;
pub mod datapath;
pub mod enforce;
pub mod flow;
pub mod frame;
pub mod host;
pub mod key;
pub mod layers;
pub mod marking;
pub mod meter;
pub mod opaque;
pub mod plan;
pub mod ranges;
pub mod refusals;
pub mod samples;
pub mod shortcut;
pub mod sightings;
pub mod table;
pub mod window;
pub mod word;
