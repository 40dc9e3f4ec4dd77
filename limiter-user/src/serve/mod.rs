//! What `limiter serve` does beside the kernel: metrics, a log of who is limited, and records of floods.

mod customer_metrics;
mod flood_journal;
mod http;
mod journal;
mod metrics;
mod monitor;
mod recorder;
mod rule_label;
mod units;

pub use http::export;
pub use monitor::Monitor;
