//! Upgrades from the real binaries of earlier releases, which `cargo xtask matrix releases` builds.

mod format_3;
mod format_4;
