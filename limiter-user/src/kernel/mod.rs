//! Limiter's state in the kernel: programs, maps, links and pins.

mod attachment;
mod bans;
mod bpffs;
mod change;
mod clock;
mod diagnostics;
mod doctor;
mod driver;
mod interface;
mod link;
mod logs;
mod manifest;
mod mapped;
mod netlink;
mod object;
mod pins;
mod prerequisites;
mod program;
mod resize;
mod samples;
mod state;
mod sys;

pub use attachment::{Attached, Attachment, Standing};
pub use bans::{Bans, StandingBan};
pub use change::Editor;
pub use clock::now;
pub use diagnostics::Diagnostics;
pub use doctor::{Finding, Severity, examine_host, examine_interface};
pub use interface::{Interface, Mode};
pub(crate) use netlink::netlink;
pub use pins::{DEFAULT_PIN_DIR, PinRoot};
pub use program::{Change, Program, TimeSource};
pub use samples::Samples;
pub use state::{DEFAULT_SOURCES, MAX_SOURCES, State};
