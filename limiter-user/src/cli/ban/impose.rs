//! `ban`.

use std::{io::Write, str::FromStr};

use anyhow::{Result, bail};
use clap::Args;

use super::{Targets, and_others, commit, listed};
use crate::{
    attachment::{Editor, PinRoot, State},
    bans::{self, BanChange, BanOwner, BanReason, Covers, MAX_BANS, Moment, OwnerName, Uptime},
    cli::{interfaces, text},
    lockout,
    policy::{Period, Policy, Prefix, Side},
    problem::Problem,
    quote::some_of,
    stats::BanReport,
};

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
    pub fn by_hand(targets: Targets, duration: Option<Period>) -> Self {
        let duration = Some(Term(duration));
        Self {
            targets,
            duration,
            rule: None,
            by: None,
            reason: None,
            skip_allowed: false,
            force: false,
        }
    }

    /// Gives its warnings.
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<Vec<String>> {
        let prefixes = self.targets.read()?;
        if prefixes.len() > MAX_BANS {
            bail!(Problem::new(
                format!(
                    "these are {} prefixes, and there is room for {MAX_BANS} bans",
                    prefixes.len()
                ),
                "put them in a list in the policy's deny_files",
            ));
        }
        let (mut editors, mut warnings) =
            (self.targets.interfaces.edit(root, Editor::open)?, Vec::new());
        let covers =
            self.rule.clone().and_then(|given| given.0).map(Covers::Rule).unwrap_or_default();
        let (now, duration) = (Moment::now(), self.duration.and_then(|term| term.0));
        let end = now.uptime.after(duration.map(|period| period.0));
        let owner = self.by.clone().map_or(BanOwner::Anonymous, BanOwner::Named);
        let ban = |prefix: &Prefix| bans::Ban {
            covers: covers.clone(),
            reason: self.reason.clone().and_then(|given| given.0),
            ..bans::Ban::new(*prefix, owner.clone(), now.date, end)
        };
        let (mut bannable, mut bans) = (Vec::new(), Vec::new());
        for editor in &editors {
            let policy = editor.attachment.state.policy();
            if let Some(name) = covers.rule() {
                check_rule(policy, name.as_str(), &editor.attachment.interface.name)?;
            }
            let prefixes = self.bannable(policy, &prefixes, &mut warnings)?;
            let these: Vec<_> = prefixes.iter().map(ban).collect();
            if !self.force {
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

        let term = duration.map_or("until it is unbanned".into(), |period| format!("for {period}"));
        let names = match covers.rule() {
            Some(rule) => format!("the rule {rule} on {}", interfaces::names(&editors)),
            None => interfaces::names(&editors),
        };
        drop(editors);
        let most = bannable.iter().max_by_key(|prefixes| prefixes.len());
        let outcome = match most.filter(|banned| !banned.is_empty()) {
            Some(banned) => format!("Banned {} from {names} {term}.", listed(banned)),
            None => "There was nothing to ban.".into(),
        };
        text::report(|| Ok(writeln!(out, "{outcome}")?))?;
        Ok(warnings)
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
            if !self.skip_allowed {
                bail!(Problem::new(
                    cause,
                    "take that entry off the list first, or add --skip-allowed"
                ));
            }
            warnings.push(cause);
        }
        Ok(prefixes.iter().filter(|its| !allowed.contains_key(its)).copied().collect())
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
    let described = |ban: &bans::Ban| {
        let left =
            Uptime::now().until(ban.end).map(|left| format!("{} left", text::duration(left)));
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
