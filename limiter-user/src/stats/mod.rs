//! Reports on a running policy: its counters, its sources and their buckets.

mod bans;
mod buckets;
mod cluster;
mod connections;
mod explanation;
mod flood;
mod known;
mod memory;
mod nodes;
mod order;
mod pressure;
mod report;
mod sampler;
mod service;
mod sources;
pub mod survey;
mod usage;
mod verdict;

pub use bans::BanReport;
pub use buckets::BucketStatus;
pub use cluster::ClusterReport;
pub use connections::ConnectionReport;
pub use explanation::{Explanation, FULL_PACKET, RuleStatus};
pub use flood::{
    Course, Flood, FloodRecord, FloodTracker, Handling, OpenRecord, Senders, Signature, Tally,
};
pub use known::KnownEntry;
pub use memory::Memory;
pub use nodes::NodeLoad;
pub use order::Order;
pub use pressure::Pressure;
pub use report::Report;
pub use sampler::{Sampler, Tick};
pub use service::{Level, Observation, Service, Way};
pub use sources::{Merged, Reading, SourceCounts, Sources};
pub use survey::{PartReport, Rates, Samples};
pub use usage::{ActiveCustomer, Names};
pub use verdict::{Lately, NamedLimit, Verdict};

pub use crate::counters::{Counts, Totals, Traffic, Usage, reason_text};
