//! `ban`.

use std::{io::Write, str::FromStr};

use anyhow::{Result, bail};
use clap::Args;
use limiter_common::layout::bans::MAX_OWNERS;

use super::{Targets, and_others, listed};
use crate::{
    attachment::{Editor, PinRoot},
    bans::{ActiveBan, BanChange, BanOwner, BanReason, MAX_BANS, OwnerName},
    cli::{interfaces, text},
    kernel::{date, now},
    lockout,
    policy::{Period, Prefix, Side},
    problem::Problem,
    stats::BanReport,
};

#[derive(Args)]
pub struct Ban {
    #[command(flatten)]
    targets: Targets,
    /// End the ban after this long, such as 10m, or 600 for seconds [default: never]
    #[arg(long = "for", value_name = "TIME", value_parser = period_or_seconds)]
    duration: Option<Period>,
    /// The ban's owner. An address stays banned while any owner bans it
    #[arg(long, value_name = "NAME")]
    by: Option<OwnerName>,
    /// Why, to be shown with the ban
    #[arg(long, value_name = "TEXT")]
    reason: Option<ReasonOrNone>,
    /// Leave out what the allow list covers, in place of refusing the whole command
    #[arg(long)]
    skip_allowed: bool,
    /// Ban it even if that cuts off the default gateway or an SSH client
    #[arg(long)]
    force: bool,
}

/// A script's variable may be empty, and that should not cost the ban.
#[derive(Clone)]
struct ReasonOrNone(Option<BanReason>);

impl FromStr for ReasonOrNone {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        (!text.trim().is_empty()).then(|| text.parse()).transpose().map(Self)
    }
}

fn period_or_seconds(text: &str) -> Result<Period, Problem> {
    text.parse::<u64>().map_or_else(|_| text.parse(), |seconds| format!("{seconds}s").parse())
}

impl Ban {
    pub fn by_hand(targets: Targets, duration: Option<Period>) -> Self {
        Self { targets, duration, by: None, reason: None, skip_allowed: false, force: false }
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
        let (mut editors, mut warnings) = (self.targets.interfaces.edit(root)?, Vec::new());
        let each = editors.iter().map(|editor| self.bannable(editor, &prefixes, &mut warnings));
        let bannable = each.collect::<Result<Vec<_>>>()?;

        let (until, date) =
            (ActiveBan::end_of(self.duration.map(|period| period.0), now()), date());
        let owner = self.by.clone().map_or(BanOwner::Anonymous, BanOwner::Named);
        let ban = |prefix: &Prefix| ActiveBan {
            date,
            reason: self.reason.clone().and_then(|given| given.0),
            ..ActiveBan::new(*prefix, owner.clone(), until)
        };
        let mut changes = Vec::new();
        for (editor, prefixes) in editors.iter_mut().zip(&bannable) {
            changes.push(editor.prepare_bans(prefixes.iter().map(ban).collect())?);
        }
        for (editor, change) in editors.iter_mut().zip(&changes) {
            warnings.extend(editor.commit_bans(change)?.map(|unsaved| unsaved.to_string()));
            warnings.extend(on_other_bans(change));
            warnings.extend(editor.attachment.damage()?.map(|damage| damage.to_string()));
            if editor.attachment.state.policy().dry_run {
                warnings.push(
                    "this is a dry run, so banned packets are counted and let through".into(),
                );
            }
        }

        let term =
            self.duration.map_or("until it is unbanned".into(), |period| format!("for {period}"));
        let (names, banned) =
            (interfaces::names(&editors), bannable.iter().max_by_key(|its| its.len()));
        drop(editors);
        match banned.filter(|banned| !banned.is_empty()) {
            Some(banned) => writeln!(out, "Banned {} from {names} {term}.", listed(banned))?,
            None => writeln!(out, "There was nothing to ban.")?,
        }
        Ok(warnings)
    }

    /// Those of `prefixes` that are to be banned on one interface.
    fn bannable(
        &self,
        editor: &Editor,
        prefixes: &[Prefix],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Prefix>> {
        let policy = editor.attachment.state.policy();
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
        let rest: Vec<_> =
            prefixes.iter().filter(|its| !allowed.contains_key(its)).copied().collect();
        if !self.force {
            lockout::check(policy, false, &rest)?;
        }
        Ok(rest)
    }
}

fn on_other_bans(change: &BanChange) -> impl Iterator<Item = String> {
    let described = |ban: &ActiveBan| {
        let left = ban.time_left(now()).map(|left| format!("{} left", text::duration(left)));
        (ban.prefix, BanReport::of(ban, now()).origin(), left.unwrap_or("no end".into()))
    };
    let shortened = change.shortened.first().map(described).map(|(prefix, origin, left)| {
        let others = and_others(change.shortened.len());
        format!("this shortens the ban of {prefix} {origin}, which had {left}{others}")
    });
    let outlasting = change.outlasting.first().map(described).map(|(prefix, origin, left)| {
        let others = and_others(change.outlasting.len());
        format!("{prefix} stays banned for longer, {origin}, with {left}{others}")
    });
    let crowded_out = change.crowded_out.first().map(described).map(|(prefix, origin, left)| {
        let others = and_others(change.crowded_out.len());
        format!(
            "{prefix} can have only {MAX_OWNERS} owners, so its shortest ban gives way: \
             that {origin}, with {left}{others}"
        )
    });
    shortened.into_iter().chain(outlasting).chain(crowded_out)
}
