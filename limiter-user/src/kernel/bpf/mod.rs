//! The BPF object, its maps, and the filesystem that they are pinned in.

pub mod accounts;
pub mod batch;
pub mod bpffs;
pub mod clock;
pub mod connections;
pub mod cpus;
pub mod known;
pub mod loaded;
pub mod logs;
pub mod manifest;
pub mod mapped;
pub mod object;
pub mod programs;
pub mod sharing;
pub mod survey;
pub mod sys;
