//! Limiter's state in the kernel: programs, maps, links and pins.
//!
//! `bpf` and `device` know nothing of each other, and `attachment` joins them.

mod attachment;
mod bpf;
mod device;

pub use attachment::{
    Attached, Attachment, Change, DEFAULT_PIN_DIR, DEFAULT_SOURCES, Diagnostics, Editor, Finding,
    MAX_SOURCES, PinRoot, Program, Protection, Queue, Root, Samples, Severity, State, StateDir,
    TimeSource, Wanted, examine_host, examine_interface, random_words, require_loading,
    reset_by_attach,
};
pub use bpf::{
    bans::{ActiveBan, BanChange, BanOwner, BanReason, Bans, MAX_BANS, MAX_COPIED_BANS, OwnerName},
    clock::{date, now},
};
pub(crate) use device::netlink;
pub use device::{Interface, Mode};
