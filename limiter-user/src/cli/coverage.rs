//! What `attach` says of the traffic that an operator may not have meant to limit, or to leave.

use std::io::{self, Write};

use super::text;
use crate::{
    kernel::Interface,
    policy::{Policy, Rule},
};

pub fn leaves_a_rest(policy: &Policy) -> bool {
    !policy.rules.is_empty() && !policy.rules.iter().any(Rule::takes_everything)
}

/// Nothing, if some rule takes whatever the others leave.
pub fn print_the_rest(out: &mut dyn Write, policy: &Policy) -> io::Result<()> {
    if !leaves_a_rest(policy) {
        return Ok(());
    }
    let fate =
        if policy.overall.is_empty() { "is not limited" } else { "meets only the limits over all" };
    text::field(out, "the rest", format!("other traffic {fate}"))
}

pub fn print(out: &mut dyn Write, policy: &Policy, interface: &Interface) -> io::Result<()> {
    if policy.may_cover_ssh() {
        writeln!(
            out,
            "This also covers SSH, unless it is allowed: limiter set {interface} --allow ADDRESS"
        )?;
    }
    if policy.allow_replies || !policy.may_cover_replies() {
        return Ok(());
    }
    write!(out, "It covers replies to this side's own connections too")?;
    if let Some(bits) = policy.download_rate() {
        let verb = if policy.dry_run { "would get" } else { "gets" };
        write!(out, ", so a download {verb} at most {} Mbit/s", three_digits(bits / 1e6))?;
    }
    writeln!(out, ".\nTo spare them: limiter set {interface} --allow-replies")
}

/// Rounded to three significant digits, or to a whole number if that has more.
fn three_digits(value: f64) -> f64 {
    let scale = 10_f64.powf((2.0 - value.log10().floor()).max(0.0));
    (value * scale).round() / scale
}
