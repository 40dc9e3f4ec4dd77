//! `ban` and `unban`, and what they share.

mod impose;
mod lift;

use std::{io, str::FromStr};

use anyhow::{Context, Result};
use clap::Args;
pub use impose::Ban;
pub use lift::Unban;

use super::{
    interfaces::{self, Interfaces},
    text,
};
use crate::{
    attachment::Editor,
    bans::{self, BanChange, Source},
    lists::read_prefixes,
    policy::Prefix,
    problem::Problem,
    quote::some_of,
};

#[derive(Args)]
pub struct Targets {
    #[command(flatten)]
    interfaces: Interfaces,
    /// Addresses or prefixes; - reads a list of them from standard input
    #[arg(value_name = "CIDR", required = true)]
    prefixes: Vec<Target>,
}

#[derive(Clone, Copy, PartialEq)]
enum Target {
    Prefix(Prefix),
    StandardInput,
}

impl FromStr for Target {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text == "-" { Ok(Self::StandardInput) } else { text.parse().map(Self::Prefix) }
    }
}

impl Targets {
    pub fn one(interface: String, prefix: Prefix) -> Self {
        Self { interfaces: Interfaces { interface }, prefixes: vec![Target::Prefix(prefix)] }
    }

    /// In order, each once. Call this before taking an interface, as a pipe may be slow.
    fn read(&self) -> Result<Vec<Prefix>> {
        let mut prefixes = match self.prefixes.contains(&Target::StandardInput) {
            true => read_prefixes("standard input", io::stdin().lock())?,
            false => Vec::new(),
        };
        prefixes.extend(self.prefixes.iter().filter_map(|target| match target {
            Target::Prefix(prefix) => Some(prefix),
            Target::StandardInput => None,
        }));
        prefixes.sort_unstable();
        prefixes.dedup();
        Ok(prefixes)
    }
}

/// Makes each interface's change, once none of them has been refused.
fn commit(
    editors: &mut [Editor],
    bans: Vec<Vec<bans::Ban>>,
    warnings: &mut Vec<String>,
) -> Result<Vec<BanChange>> {
    let each = editors.iter().zip(bans);
    let prepared = each.map(|(editor, bans)| editor.prepare_bans(bans, Source::Command));
    let changes = prepared.collect::<Result<Vec<_>>>()?;
    for (index, change) in changes.iter().enumerate() {
        let committed = editors[index].commit_bans(change);
        if index == 0 {
            committed?;
        } else {
            let done = interfaces::names(&editors[..index]);
            committed
                .with_context(|| format!("only {done} has the change; run the command again"))?;
        }
        warnings.extend(editors[index].take_warnings().iter().map(Problem::to_string));
    }
    Ok(changes)
}

/// A few by name, and more by their number.
fn listed(prefixes: &[Prefix]) -> String {
    match prefixes.len() {
        0 => "nothing".into(),
        1..=5 => some_of(prefixes, ", "),
        many => format!("{} prefixes", text::count(many as u64)),
    }
}

/// What follows a sentence about the first of `count` cases.
fn and_others(count: usize) -> String {
    match count {
        0 | 1 => String::new(),
        _ => format!("; the same goes for {} more", text::count(count as u64 - 1)),
    }
}
