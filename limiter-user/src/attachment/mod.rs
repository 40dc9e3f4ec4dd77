//! The life of an attachment: checking the host, attaching, reading, changing and detaching.

mod attaching;
mod banning;
mod cautions;
mod change;
mod damage;
mod diagnostics;
mod doctor;
mod lifecycle;
mod link;
mod migrate;
mod pins;
mod prerequisites;
mod program;
mod reply_ports;
mod resize;
mod root;
mod samples;
mod saved;
mod state;
mod takeover;
mod tc_setup;
mod turn;

pub use attaching::Attached;
pub use cautions::reset_by_attach;
pub use change::Editor;
pub use diagnostics::Diagnostics;
pub use doctor::{Finding, Severity, examine_host, examine_interface};
pub use lifecycle::{Attachment, Protection};
pub use pins::{DEFAULT_PIN_DIR, PinRoot};
pub use prerequisites::to_load as require_loading;
pub use program::{Change, Program, TimeSource};
pub use root::Root;
pub use samples::{Samples, Wanted};
pub use saved::StateDir;
pub use state::{DEFAULT_SOURCES, MAX_SOURCES, State, random_words};
pub use tc_setup::Queue;
