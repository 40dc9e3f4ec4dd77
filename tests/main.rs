//! Tests on the real kernel. They need root, so plain `cargo test` skips them: run
//! `cargo xtask test`.

/// The real `limiter`, with real traffic over veth.
mod binary {
    mod commands;
    mod demo;
    mod faults;
    mod traffic;
    mod watch;
}

/// The shipped bytecode, on a scripted clock.
mod bytecode {
    mod bucket;
    mod changes;
    mod frames;
    mod model;
    mod table;
}
