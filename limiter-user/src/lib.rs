//! The library behind the `limiter` command.
//!
//! [`cli::main`] is its only stable item. The hidden modules are public for the project's own
//! tests and benchmark, and change without notice: scripts should use the commands and `--json`.

pub mod cli;
#[doc(hidden)]
pub mod cluster;
mod counters;
#[doc(hidden)]
pub mod kernel;
#[doc(hidden)]
pub mod lab;
mod lockout;
mod logging;
#[doc(hidden)]
pub mod offline;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod policy;
mod problem;
#[doc(hidden)]
pub mod replay;
mod serve;
mod simulate;
#[doc(hidden)]
pub mod stats;
