//! Counters, read from the data path's memory into plain values.

mod cluster;
mod explanation;
mod pressure;
mod report;
mod sampler;
mod sources;
mod totals;
mod traffic;
mod view;

pub use cluster::ClusterReport;
pub use explanation::{Explanation, FULL_PACKET, RuleStanding};
pub use pressure::Pressure;
pub use report::{BanReport, Report};
pub use sampler::{Sampler, Tick};
pub use sources::{Merged, Reading, SourceCounts, Sources};
pub use totals::{Totals, reason_text};
pub use traffic::{Counts, Traffic};
pub use view::{BucketStanding, View};
