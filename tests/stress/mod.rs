//! Faults and sizes. The suite runs a short form, and `cargo xtask stress` the whole.

mod changes;
mod faults;
mod interfaces;
mod leaks;
mod parsers;
mod sizes;

pub fn extent<T>(short: T, whole: T) -> T {
    if std::env::var_os("LIMITER_STRESS").is_some() { whole } else { short }
}
