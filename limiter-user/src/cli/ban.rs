//! `ban` and `unban`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;

use crate::{
    kernel::{ActiveBan, Editor, PinRoot, now},
    lockout,
    policy::{Period, Prefix, Side, some_of},
    problem::Problem,
    stats::BanReport,
};

#[derive(Args)]
pub struct Ban {
    #[arg(value_name = "IFACE")]
    pub interface: String,
    #[arg(value_name = "CIDR")]
    pub prefix: Prefix,
    /// End the ban after this long [default: never]
    #[arg(long = "for", value_name = "TIME")]
    pub duration: Option<Period>,
    /// Ban it even if that cuts off the default gateway or an SSH client
    #[arg(long)]
    pub force: bool,
}

impl Ban {
    /// Gives any warning.
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<Option<String>> {
        let (mut editor, prefix) = (Editor::open(root, &self.interface)?, self.prefix);
        let policy = editor.attachment.state.policy();
        if let Some(listing) = policy.listing_of(Side::Allow, prefix) {
            bail!(Problem::new(
                format!("{prefix} cannot be banned, as {listing} covers it"),
                "take that entry off the list first"
            ));
        }
        if !self.force {
            lockout::check(policy, false, &[prefix])?;
        }
        let warning = policy
            .dry_run
            .then(|| "this is a dry run, so banned packets are counted and let through".into());
        editor.ban(&[ActiveBan::by_hand(prefix, self.duration.map(|period| period.0), now())])?;
        let term =
            self.duration.map_or("until it is unbanned".into(), |period| format!("for {period}"));
        writeln!(out, "Banned {prefix} from {} {term}.", editor.attachment.interface)?;
        Ok(editor.attachment.damage()?.map(|damage| damage.to_string()).or(warning))
    }
}

#[derive(Args)]
pub struct Unban {
    #[arg(value_name = "IFACE")]
    pub interface: String,
    /// Every ban inside this prefix is lifted
    #[arg(value_name = "CIDR")]
    pub prefix: Prefix,
}

impl Unban {
    /// Gives any warning.
    pub fn run(self, root: &PinRoot, out: &mut dyn Write) -> Result<Option<String>> {
        let (mut editor, prefix) = (Editor::open(root, &self.interface)?, self.prefix);
        // An automatic ban is of a whole source, which any address in it identifies.
        let source = BanReport::all(&editor.attachment.state, now())?
            .into_iter()
            .find(|ban| ban.automatic && ban.source.contains(prefix));
        let lifted = editor
            .unban(|banned| source.as_ref().map_or(prefix, |ban| ban.source).contains(banned))?;

        let (interface, state) = (&editor.attachment.interface, &editor.attachment.state);
        let wider =
            BanReport::all(state, now())?.into_iter().find(|ban| ban.source.contains(prefix));
        let obstacle = match (wider, state.policy().listing_of(Side::Deny, prefix)) {
            (Some(ban), _) => Some(Problem::new(
                format!("{prefix} is covered by the ban of {}", ban.source),
                format!(
                    "lift that with `limiter unban {interface} {}`, or allow {prefix}",
                    ban.source
                ),
            )),
            (_, Some(listing)) => Some(Problem::new(
                format!("{prefix} is covered by {listing}"),
                "change the policy, and apply it",
            )),
            _ => None,
        };
        if lifted.is_empty() {
            let remedy = format!("`limiter stats {interface}` lists the bans");
            bail!(
                obstacle.unwrap_or_else(|| Problem::new(format!("{prefix} is not banned"), remedy))
            );
        }
        let mut prefixes: Vec<_> = lifted.iter().map(|ban| ban.prefix).collect();
        prefixes.dedup();
        writeln!(out, "Unbanned {}.", some_of(&prefixes, ", "))?;
        Ok(obstacle.map(|obstacle| obstacle.to_string()))
    }
}
