//! Tests that need the devices or the whole system of a guest: run `cargo xtask matrix`.

mod with_systemd;
mod with_virtio;
