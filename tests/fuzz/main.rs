//! Runs libFuzzer on the parser that `LIMITER_FUZZ` names. `cargo xtask stress` builds it.
#![no_main]

use std::sync::LazyLock;

use limiter_tests::fuzz::{Check, TARGETS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("LIMITER_FUZZ").unwrap();
    TARGETS.into_iter().find(|(name, _)| *name == wanted).unwrap().1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
