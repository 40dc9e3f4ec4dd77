//! `ban` and `unban`.

use std::{
    io::{self, Write},
    str::FromStr,
};

use anyhow::Result;
use clap::Args;

use super::text;
use crate::{
    attachment::PinRoot,
    bans::{BanReason, Covers, OwnerName},
    lists::read_prefixes,
    operations::bans::{Banned, Impose, Lift, Lifted},
    policy::{Period, Prefix},
    problem::Problem,
    quote::some_of,
};

#[derive(Args)]
struct Targets {
    /// One interface, or several with commas between them
    #[arg(value_name = "IFACE")]
    interfaces: String,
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

#[derive(Args)]
pub struct Ban {
    #[command(flatten)]
    targets: Targets,
    /// End the ban after this long, such as 10m, or 600 for seconds; over ten years is never [default: never]
    #[arg(long = "for", value_name = "TIME")]
    duration: Option<Term>,
    /// Drop only what this rule decides, and no replies to this side [default: drop everything]
    #[arg(long, value_name = "NAME")]
    rule: Option<TextOrNone>,
    /// The ban's owner. An address stays banned while any owner bans it
    #[arg(long, value_name = "NAME")]
    by: Option<OwnerName>,
    /// Why, to be shown with the ban
    #[arg(long, value_name = "TEXT")]
    reason: Option<TextOrNone>,
    /// Leave out what the allow list covers, in place of refusing the whole command
    #[arg(long)]
    skip_allowed: bool,
    /// Ban it even if that cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
}

/// A script's variable may be empty, and that should not cost the ban.
#[derive(Clone)]
struct TextOrNone(Option<BanReason>);

impl FromStr for TextOrNone {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        (!text.trim().is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

/// How long a ban lasts, if it ends at all.
#[derive(Clone, Copy)]
struct Term(Option<Period>);

impl FromStr for Term {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let text = if is_number { format!("{text}s") } else { text.into() };
        // fail2ban sends a huge number for a ban that should never end, or has kept growing.
        if Period::is_too_long(&text) { Ok(Self(None)) } else { text.parse().map(Some).map(Self) }
    }
}

impl Ban {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let impose = Impose {
            duration: self.duration.and_then(|term| term.0).map(|period| period.0),
            covers: self.rule.and_then(|given| given.0).map(Covers::Rule).unwrap_or_default(),
            by: self.by,
            reason: self.reason.and_then(|given| given.0),
            skips_allowed: self.skip_allowed,
            is_forced: self.force,
        };
        let banned = impose.run(root, &self.targets.interfaces, &self.targets.read()?)?;
        text::report(|| Ok(writeln!(out, "{}", banned_in_words(&impose, &banned))?))?;
        banned.warnings.iter().for_each(text::warn);
        Ok(())
    }
}

pub fn banned_in_words(impose: &Impose, Banned { interfaces, prefixes, .. }: &Banned) -> String {
    if prefixes.is_empty() {
        return "There was nothing to ban.".into();
    }
    let rule = impose.covers.rule().map(|rule| format!("the rule {rule} on ")).unwrap_or_default();
    let term = impose
        .duration
        .map_or("until it is unbanned".into(), |time| format!("for {}", Period(time)));
    format!("Banned {} from {rule}{interfaces} {term}.", listed(prefixes))
}

#[derive(Args)]
pub struct Unban {
    #[command(flatten)]
    targets: Targets,
    /// Lift only this owner's bans, and succeed if it has none
    #[arg(long, value_name = "NAME")]
    by: Option<OwnerName>,
    /// Of those, leave the ones that other nodes of a cluster have made
    #[arg(long, requires = "by")]
    local: bool,
}

impl Unban {
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<()> {
        let lift = Lift { by: self.by, local: self.local };
        let lifted = lift.run(root, &self.targets.interfaces, &self.targets.read()?)?;
        text::report(|| Ok(writeln!(out, "{}", lifted_in_words(&lift, &lifted))?))?;
        lifted.warnings.iter().for_each(text::warn);
        Ok(())
    }
}

pub fn lifted_in_words(lift: &Lift, Lifted { prefixes, .. }: &Lifted) -> String {
    match &lift.by {
        Some(name) if prefixes.is_empty() => format!("{name} has no such ban."),
        Some(name) => format!("Lifted {name}'s ban of {}.", listed(prefixes)),
        None if prefixes.is_empty() => "No such ban is left.".into(),
        None => format!("Unbanned {}.", listed(prefixes)),
    }
}

/// A few by name, and more by their number.
fn listed(prefixes: &[Prefix]) -> String {
    match prefixes.len() {
        ..=5 => some_of(prefixes, ", "),
        many => format!("{} prefixes", text::count(many as u64)),
    }
}
