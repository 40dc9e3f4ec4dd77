//! Programs that the benchmark and the tests run beside limiter. They are never shipped.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]

#[cfg(target_arch = "bpf")]
mod driver;
#[cfg(target_arch = "bpf")]
mod neighbours;
#[cfg(target_arch = "bpf")]
mod textbook;

#[path = "../src/runtime.rs"]
mod runtime;
#[cfg(not(target_arch = "bpf"))]
#[cfg(not(test))]
use runtime::main;
