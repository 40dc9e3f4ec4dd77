//! The BPF object, its maps, and the filesystem that they are pinned in.

mod bans;
pub mod bpffs;
pub mod clock;
pub mod cpus;
pub mod logs;
pub mod manifest;
pub mod mapped;
pub mod object;
pub mod programs;
pub mod sharing;
pub mod sys;

pub use bans::{ActiveBan, Bans};
