//! The data path of limiter. The same code runs in the kernel and in userspace: it reaches maps
//! and clocks only through [`pipeline::host::Host`].
//!
//! This crate is internal to limiter and has no stable interface.
#![doc(hidden)]
#![no_std]
#![cfg_attr(
    target_arch = "bpf",
    feature(asm_experimental_arch, core_intrinsics),
    expect(internal_features, reason = "core has no compare-and-swap for BPF")
)]

pub mod classify;
pub mod layout;
pub mod meter;
pub mod opaque;
pub mod parse;
pub mod pipeline;
pub mod table;
