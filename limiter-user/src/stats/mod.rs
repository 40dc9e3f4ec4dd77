//! Counters, read from the data path's memory into plain values.

mod pressure;
mod report;
mod sources;
mod totals;
mod traffic;

pub use pressure::Pressure;
pub use report::Report;
pub use sources::{SourceCounts, Sources};
pub use totals::{Totals, reason_text};
pub use traffic::{Counts, Traffic};
