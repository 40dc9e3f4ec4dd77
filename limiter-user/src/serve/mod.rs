//! What `limiter serve` does beside the kernel: metrics, and a log of who is limited.

mod customer_metrics;
mod flood_journal;
mod http;
mod journal;
mod metrics;
mod monitor;
mod rule_label;
mod units;

pub use http::export;
pub use monitor::Monitor;
