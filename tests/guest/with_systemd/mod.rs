//! The package and its units, in a guest that boots systemd twice from one disk.
//!
//! `cargo xtask matrix units` runs `before_reboot` in the first boot, and the rest in the second.
//! `before_reboot` itself starts `during_reboot`.

mod after_reboot;
mod before_reboot;
mod during_reboot;
mod networkd;
mod running;
mod system;
mod usage;
