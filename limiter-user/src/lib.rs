//! The library behind the `limiter` command.
//!
//! [`cli::main`] is its only stable item. The hidden modules are public for the project's own
//! tests and benchmark, and change without notice: scripts should use the commands and `--json`.

#![cfg_attr(
    not(feature = "all-commands"),
    allow(dead_code, unused_imports, reason = "the commands that are left out use it")
)]

#[doc(hidden)]
pub mod attachment;
#[doc(hidden)]
pub mod bans;
pub mod cli;
#[cfg(feature = "all-commands")]
#[doc(hidden)]
pub mod cluster;
mod counters;
mod digest;
mod figures;
#[doc(hidden)]
pub mod kernel;
#[doc(hidden)]
pub mod lab;
#[doc(hidden)]
pub mod lists;
mod lockout;
mod logging;
#[doc(hidden)]
pub mod offline;
mod operations;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod policy;
mod problem;
mod quote;
#[cfg(feature = "all-commands")]
#[doc(hidden)]
pub mod replay;
mod reports;
#[doc(hidden)]
pub mod saved;
#[cfg(feature = "all-commands")]
mod serve;
#[cfg(feature = "all-commands")]
mod simulate;
#[doc(hidden)]
pub mod stats;
