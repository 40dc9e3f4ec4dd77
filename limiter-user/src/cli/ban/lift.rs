//! `unban`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::{Targets, commit, listed};
use crate::{
    attachment::{Attachment, Editor, Operation, PinRoot},
    bans::{Ban, Moment, Origin, OwnerName, Uptime},
    cli::text,
    policy::{Prefix, PrefixSet, Side},
    problem::Problem,
    stats::BanReport,
};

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
    pub fn by_hand(targets: Targets) -> Self {
        Self { targets, by: None, local: false }
    }

    /// Gives its warnings.
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<Vec<String>> {
        let prefixes = self.targets.read()?;
        let wanted: PrefixSet = prefixes.iter().copied().collect();
        let mut editors = self.targets.interfaces.edit(root, Editor::open_even_if_undone)?;
        let now = Moment::now();
        let (mut lifted, mut staying) = (Vec::new(), Vec::new());
        for editor in &editors {
            let bans = editor.attachment.state.bans()?.overlapping(&wanted, now.uptime)?;
            let (mut these, others): (Vec<_>, Vec<_>) =
                bans.into_iter().partition(|ban| self.lifts(ban, &wanted));
            // A saved ban that is not in force now would be later.
            let saved = editor.attachment.state.bans_only_on_disk();
            let saved = if these.is_empty() { saved? } else { saved.unwrap_or_default() };
            these.extend(
                saved
                    .into_iter()
                    .filter(|ban| wanted.overlaps(ban.prefix) && self.lifts(ban, &wanted)),
            );
            lifted.push(these);
            staying.push(others);
        }
        let obstacles = |prefixes: &[Prefix]| -> Vec<_> {
            let each = editors.iter().zip(&staying);
            each.filter_map(|(its, bans)| obstacle(&its.attachment, bans, prefixes)).collect()
        };
        let mut freed: Vec<_> = lifted.iter().flatten().map(|ban| ban.prefix).collect();
        let reach: PrefixSet = freed.iter().copied().collect();
        if self.by.is_none()
            && !editors.iter().any(|editor| editor.is_second_try(Operation::Bans))
            && let Some(prefix) = prefixes.iter().find(|prefix| !reach.overlaps(**prefix))
        {
            let obstacle = obstacles(&[*prefix]).pop();
            bail!(obstacle.unwrap_or_else(|| not_banned(&editors[0].attachment, *prefix)));
        }
        let mut warnings: Vec<_> = obstacles(&prefixes).iter().map(Problem::to_string).collect();

        let unbans = |bans: Vec<Ban>| {
            let mut unbans: Vec<_> =
                bans.iter().map(|ban| ban.lifted(now.date.max(ban.made.next()))).collect();
            unbans.sort_by(|a, b| (a.subject(), b.made).cmp(&(b.subject(), a.made)));
            unbans.dedup_by(|a, b| a.subject() == b.subject());
            unbans
        };
        commit(&mut editors, lifted.into_iter().map(unbans).collect(), &mut warnings)?;
        drop(editors);
        freed.sort_unstable();
        freed.dedup();
        let outcome = match &self.by {
            Some(name) if freed.is_empty() => format!("{name} has no such ban."),
            Some(name) => format!("Lifted {name}'s ban of {}.", listed(&freed)),
            None if freed.is_empty() => "No such ban is left.".into(),
            None => format!("Unbanned {}.", listed(&freed)),
        };
        text::report(|| Ok(writeln!(out, "{outcome}")?))?;
        Ok(warnings)
    }

    /// An automatic ban is of a whole source, which any address in it identifies.
    fn lifts(&self, ban: &Ban, wanted: &PrefixSet) -> bool {
        (self.by.is_none() || ban.owner.name() == self.by.as_ref())
            && !(self.local && ban.origin == Origin::Cluster)
            && (ban.is_automatic() || wanted.holding(ban.prefix).is_some())
    }
}

fn not_banned(attachment: &Attachment, prefix: Prefix) -> Problem {
    let mut remedy = format!("`limiter stats {}` lists the bans", attachment.interface);
    if attachment.state.has_shared_bans() {
        remedy += "; one that this node holds back has to be lifted on another node";
    }
    Problem::new(format!("{prefix} is not banned"), remedy)
}

/// Why one of `prefixes` is still dropped.
fn obstacle(attachment: &Attachment, staying: &[Ban], prefixes: &[Prefix]) -> Option<Problem> {
    let banned: PrefixSet = staying.iter().map(|ban| ban.prefix).collect();
    if let Some((prefix, wider)) =
        prefixes.iter().find_map(|its| Some((its, banned.holding(*its)?)))
    {
        let origin =
            BanReport::of(staying.iter().find(|ban| ban.prefix == wider)?, Uptime::now()).origin();
        let interface = &attachment.interface;
        return Some(Problem::new(
            format!("{prefix} is covered by the ban of {wider} {origin}"),
            format!("lift that with `limiter unban {interface} {wider}`, or allow {prefix}"),
        ));
    }
    let (prefix, listing) =
        attachment.state.policy().listings_of(Side::Deny, prefixes).pop_first()?;
    Some(Problem::new(
        format!("{prefix} is covered by {listing}"),
        "change the policy, and apply it",
    ))
}
