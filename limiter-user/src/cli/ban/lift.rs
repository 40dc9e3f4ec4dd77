//! `unban`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use super::{Targets, listed};
use crate::{
    attachment::{Attachment, PinRoot},
    bans::{ActiveBan, OwnerName},
    kernel::now,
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
}

impl Unban {
    pub fn by_hand(targets: Targets) -> Self {
        Self { targets, by: None }
    }

    /// Gives its warnings.
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<Vec<String>> {
        let prefixes = self.targets.read()?;
        let wanted: PrefixSet = prefixes.iter().copied().collect();
        let mut editors = self.targets.interfaces.edit(root)?;
        let (mut lifted, mut staying) = (Vec::new(), Vec::new());
        for editor in &editors {
            let bans = editor.attachment.state.bans()?.overlapping(&wanted, now())?;
            let (these, others): (Vec<_>, Vec<_>) =
                bans.into_iter().partition(|ban| self.lifts(ban, &wanted));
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
            && let Some(prefix) = prefixes.iter().find(|prefix| !reach.overlaps(**prefix))
        {
            bail!(obstacles(&[*prefix]).pop().unwrap_or_else(|| Problem::new(
                format!("{prefix} is not banned"),
                format!("`limiter stats {}` lists the bans", editors[0].attachment.interface),
            )));
        }
        let mut warnings: Vec<_> = obstacles(&prefixes).iter().map(Problem::to_string).collect();

        let mut changes = Vec::new();
        for (editor, bans) in editors.iter_mut().zip(lifted) {
            changes.push(editor.prepare_bans(bans.iter().map(ActiveBan::lifted).collect())?);
        }
        for (editor, change) in editors.iter_mut().zip(&changes) {
            warnings.extend(editor.commit_bans(change)?.map(|unsaved| unsaved.to_string()));
        }
        drop(editors);
        freed.sort_unstable();
        freed.dedup();
        match &self.by {
            Some(name) if freed.is_empty() => writeln!(out, "{name} has no such ban.")?,
            Some(name) => writeln!(out, "Lifted {name}'s ban of {}.", listed(&freed))?,
            None => writeln!(out, "Unbanned {}.", listed(&freed))?,
        }
        Ok(warnings)
    }

    /// An automatic ban is of a whole source, which any address in it identifies.
    fn lifts(&self, ban: &ActiveBan, wanted: &PrefixSet) -> bool {
        (self.by.is_none() || ban.owner.name() == self.by.as_ref())
            && (ban.is_automatic() || wanted.holding(ban.prefix).is_some())
    }
}

/// Why one of `prefixes` is still dropped.
fn obstacle(
    attachment: &Attachment,
    staying: &[ActiveBan],
    prefixes: &[Prefix],
) -> Option<Problem> {
    let banned: PrefixSet = staying.iter().map(|ban| ban.prefix).collect();
    if let Some((prefix, wider)) =
        prefixes.iter().find_map(|its| Some((its, banned.holding(*its)?)))
    {
        let origin = BanReport::of(staying.iter().find(|ban| ban.prefix == wider)?, now()).origin();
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
