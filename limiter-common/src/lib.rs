//! The data path of limiter. The same code runs in the kernel and in userspace.
//!
//! Start at [`pipeline::general::decide`]. Each folder imports only those before it in this list:
//!
//! | Folder | Its job |
//! |---|---|
//! | [`layout`] | The structures that are pinned, or that userspace writes |
//! | [`parse`] | From bytes to a packet |
//! | [`classify`] | From a packet to a list entry, a ban or a rule |
//! | [`meter`] | Arithmetic on a bucket, a time and a cost |
//! | [`table`] | Where each source's state lives, and how CPUs share it |
//! | [`sharing`] | Who is known, and whose turn it is under a limit that is overrun |
//! | [`connections`] | Which connections this side has opened or accepted |
//! | [`host`] | The clocks and maps that the pipeline asks for |
//! | `kernel` | Those of the kernel, and its two kinds of frame |
//! | `step` | Where the BPF program splits into functions |
//! | [`pipeline`] | The order of the stages, and their caches |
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
pub mod connections;
pub mod host;
#[cfg(target_arch = "bpf")]
pub mod kernel;
pub mod layout;
pub mod meter;
pub mod opaque;
pub mod parse;
pub mod pipeline;
pub mod sharing;
mod step;
pub mod survey;
pub mod table;
