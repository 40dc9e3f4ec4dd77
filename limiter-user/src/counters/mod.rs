//! The data path's counters as plain values, for whatever stores, moves or reports them.

mod cpus;
mod totals;
mod traffic;
mod usage;

pub use cpus::Cpus;
pub use totals::{Totals, reason_text};
pub use traffic::{Counts, Traffic};
pub use usage::{Usage, UsageByName};
