//! The timing of a cluster. A plan needs it to have the data path report busy sources in time.

use std::time::Duration;

/// The time between exchanges.
pub const PERIOD: Duration = Duration::from_millis(50);

/// After this long without news a peer has gone, and what it admitted meanwhile is forgiven.
pub const SILENCE: Duration = Duration::from_secs(1);
