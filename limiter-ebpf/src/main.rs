//! The programs that the kernel runs, around the data path in `limiter_common`.
#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

#[cfg(target_arch = "bpf")]
mod dispatch;
#[cfg(target_arch = "bpf")]
mod policy;
#[cfg(target_arch = "bpf")]
mod queue;
#[cfg(target_arch = "bpf")]
mod tc;
#[cfg(target_arch = "bpf")]
mod xdp;

mod runtime;
#[cfg(not(target_arch = "bpf"))]
#[cfg(not(test))]
use runtime::main;
