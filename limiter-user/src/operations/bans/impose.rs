//! Imposes bans.

use std::time::Duration;

use anyhow::{Result, bail};

use super::{and_others, commit};
use crate::{
    attachment::{Editor, PinRoot, State},
    bans::{Ban, BanChange, BanOwner, BanReason, Covers, MAX_BANS, Moment, OwnerName, Uptime},
    figures, lockout,
    operations::interfaces,
    policy::{Policy, Prefix, Side},
    problem::Problem,
    quote::some_of,
    stats::BanReport,
};

#[derive(Default)]
pub struct Impose {
    /// Nothing, for a ban with no end.
    pub duration: Option<Duration>,
    pub covers: Covers,
    pub by: Option<OwnerName>,
    pub reason: Option<BanReason>,
    pub skips_allowed: bool,
    pub is_forced: bool,
}

pub struct Banned {
    pub interfaces: String,
    /// Those of the interface that took most.
    pub prefixes: Vec<Prefix>,
    pub warnings: Vec<String>,
}

impl Impose {
    pub fn run(&self, root: &PinRoot, names: &str, prefixes: &[Prefix]) -> Result<Banned> {
        if prefixes.len() > MAX_BANS {
            bail!(Problem::new(
                format!(
                    "these are {} prefixes, and there is room for {MAX_BANS} bans",
                    prefixes.len()
                ),
                "put them in a list in the policy's deny_files",
            ));
        }
        let mut editors = interfaces::edit(root, names, Editor::open)?;
        let now = Moment::now();
        let end = now.uptime.after(self.duration);
        let owner = self.by.clone().map_or(BanOwner::Anonymous, BanOwner::Named);
        let ban = |prefix: &Prefix| Ban {
            covers: self.covers.clone(),
            reason: self.reason.clone(),
            ..Ban::new(*prefix, owner.clone(), now.date, end)
        };
        let mut warnings = Vec::new();
        let mut bannable = Vec::new();
        let mut bans = Vec::new();
        for editor in &editors {
            let policy = editor.attachment.state.policy();
            if let Some(name) = self.covers.rule() {
                check_rule(policy, name.as_str(), &editor.attachment.interface.name)?;
            }
            let prefixes = self.bannable(policy, prefixes, &mut warnings)?;
            let these: Vec<_> = prefixes.iter().map(ban).collect();
            if !self.is_forced {
                lockout::check_bans(policy, &these)?;
            }
            bannable.push(prefixes);
            bans.push(these);
        }
        let changes = commit(&mut editors, bans, &mut warnings)?;
        for (editor, change) in editors.iter().zip(&changes) {
            warnings.extend(on_other_bans(change));
            warnings
                .extend(editor.attachment.damage().ok().flatten().map(|damage| damage.to_string()));
            warnings.extend(on_dry_run(&editor.attachment.state).map(String::from));
        }
        let prefixes = bannable.into_iter().max_by_key(Vec::len).unwrap_or_default();
        Ok(Banned { interfaces: interfaces::names(&editors), prefixes, warnings })
    }

    /// Those of `prefixes` that are to be banned on one interface.
    fn bannable(
        &self,
        policy: &Policy,
        prefixes: &[Prefix],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Prefix>> {
        let allowed = policy.listings_of(Side::Allow, prefixes);
        if let Some((prefix, listing)) = allowed.first_key_value() {
            let others = and_others(allowed.len());
            let cause = format!("{prefix} cannot be banned, as {listing} covers it{others}");
            if !self.skips_allowed {
                bail!(Problem::new(
                    cause,
                    "take that entry off the list first, or add --skip-allowed"
                ));
            }
            warnings.push(cause);
        }
        Ok(prefixes.iter().filter(|prefix| !allowed.contains_key(prefix)).copied().collect())
    }
}

/// A ban for any other rule would drop nothing.
fn check_rule(policy: &Policy, name: &str, interface: &str) -> Result<(), Problem> {
    let names: Vec<_> = policy.deciding_rules().map(|rule| rule.name.as_str()).collect();
    let cause = match policy.rules.iter().find(|rule| rule.name == name) {
        _ if names.contains(&name) => return Ok(()),
        None => format!("{interface} has no rule {name:?}"),
        Some(rule) if rule.dry_run => {
            format!("the rule {name:?} is in a dry run, and decides no packet")
        }
        Some(_) => format!("the rule {name:?} sees only outgoing traffic"),
    };
    Err(Problem::new(
        cause,
        match names.is_empty() {
            true => "leave out --rule".into(),
            false => format!("name one of {}, or leave out --rule", some_of(&names, ", ")),
        },
    ))
}

fn on_other_bans(change: &BanChange) -> impl Iterator<Item = String> {
    let described = |ban: &Ban| {
        let left =
            Uptime::now().until(ban.end).map(|left| format!("{} left", figures::duration(left)));
        (ban.prefix, BanReport::of(ban, Uptime::now()).origin(), left.unwrap_or("no end".into()))
    };
    let shortened = change.shortened.first().map(described).map(|(prefix, origin, left)| {
        let others = and_others(change.shortened.len());
        format!("this shortens the ban of {prefix} {origin}, which had {left}{others}")
    });
    let outlasting = change.outlasting.first().map(described).map(|(prefix, origin, left)| {
        let others = and_others(change.outlasting.len());
        format!("{prefix} stays banned for longer, {origin}, with {left}{others}")
    });
    shortened.into_iter().chain(outlasting)
}

fn on_dry_run(state: &State) -> Option<&'static str> {
    state.policy().dry_run.then_some(match state.has_shared_bans() {
        false => "this is a dry run, so banned packets are counted and let through",
        true => {
            "this node is in a dry run, so it lets banned packets through, but the other nodes of \
             the cluster take on the ban and drop them"
        }
    })
}
