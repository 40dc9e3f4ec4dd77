//! Lifts bans.

use anyhow::{Result, bail};

use super::commit;
use crate::{
    attachment::{Attachment, Editor, Operation, PinRoot},
    bans::{Ban, Moment, Origin, OwnerName, Uptime},
    operations::interfaces,
    policy::{Prefix, PrefixSet, Side},
    problem::Problem,
    stats::BanReport,
};

#[derive(Default)]
pub struct Lift {
    /// Only this owner's.
    pub by: Option<OwnerName>,
    /// None that another node of a cluster has made.
    pub local: bool,
}

pub struct Lifted {
    pub prefixes: Vec<Prefix>,
    pub warnings: Vec<String>,
}

impl Lift {
    pub fn run(&self, root: &PinRoot, names: &str, prefixes: &[Prefix]) -> Result<Lifted> {
        let wanted: PrefixSet = prefixes.iter().copied().collect();
        let mut editors = interfaces::edit(root, names, Editor::open_even_if_undone)?;
        let now = Moment::now();
        let mut lifted = Vec::new();
        let mut staying = Vec::new();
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
            each.filter_map(|(editor, bans)| obstacle(&editor.attachment, bans, prefixes)).collect()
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
        let mut warnings: Vec<_> = obstacles(prefixes).iter().map(Problem::to_string).collect();

        let unbans = |bans: Vec<Ban>| {
            let mut unbans: Vec<_> =
                bans.iter().map(|ban| ban.lifted(now.date.max(ban.made.next()))).collect();
            unbans.sort_by(|a, b| (a.subject(), b.made).cmp(&(b.subject(), a.made)));
            unbans.dedup_by(|a, b| a.subject() == b.subject());
            unbans
        };
        commit(&mut editors, lifted.into_iter().map(unbans).collect(), &mut warnings)?;
        freed.sort_unstable();
        freed.dedup();
        Ok(Lifted { prefixes: freed, warnings })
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
        prefixes.iter().find_map(|prefix| Some((prefix, banned.holding(*prefix)?)))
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
