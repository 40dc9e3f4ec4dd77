//! What the reading commands find. Each report is one type, which is its JSON, and which `cli` puts in words.

mod address;
mod check;
mod counters;
mod floods;
mod policy;
mod status;
mod usage;

use std::time::SystemTime;

pub use address::{AddressReport, Replies, address_of};
pub use check::CheckReport;
pub use counters::CountersReport;
pub use floods::FloodsReport;
pub use status::{Running, StatusReport};
pub use usage::{CustomerUsage, UsageReport};

fn date(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
