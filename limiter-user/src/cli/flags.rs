//! From the command line to a policy.

use std::path::Path;

use anyhow::{Result, bail};
use clap::{Parser, builder::RangedI64ValueParser, value_parser};

use super::text;
use crate::{
    attachment::MAX_SOURCES,
    plan::warnings,
    policy::{Leniency, Policy, PolicyFile, edit::LimitFlags},
    problem::Problem,
};

/// The flags that give a policy, of which one is needed.
pub const POLICY_FLAGS: [&str; 4] = ["rate", "subnet_rate", "total_rate", "config"];

pub fn source_count() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(MAX_SOURCES))
}

/// Reads a policy file, and prints its warnings.
pub fn read_policy(path: &Path, leniency: Leniency) -> Result<Policy> {
    let file = PolicyFile::read_or(path, leniency)?;
    warnings::of_file(&file).iter().for_each(text::warn);
    Ok(file.policy)
}

/// The policy of `config`, or else the one that the flags stand for. Prints its warnings.
pub fn policy_of(flags: &LimitFlags, config: Option<&Path>, leniency: Leniency) -> Result<Policy> {
    if config.is_some() && !flags.suit_a_file() {
        let cause = "only --allow, --allow-replies and --dry-run can be added to --config";
        bail!(Problem::new(cause, "put the other settings in the file").usage());
    }
    let base = config.map(|path| read_policy(path, leniency)).transpose()?.unwrap_or_default();
    if *flags == LimitFlags::default() {
        return Ok(base);
    }
    let policy = flags.applied_to(base.clone())?;
    warnings::brought_by(&policy, &base).iter().for_each(text::warn);
    Ok(policy)
}

/// `policy` as a line of limit flags changes it.
pub fn policy_from_flags(policy: Policy, flags: &str) -> Result<Policy> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Line {
        #[command(flatten)]
        flags: LimitFlags,
    }
    Ok(Line::try_parse_from(flags.split_whitespace())?.flags.applied_to(policy)?)
}
