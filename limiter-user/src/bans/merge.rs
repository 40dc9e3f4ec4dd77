//! Which of an owner's bans and unbans of a prefix stands. Commands, the disk and the cluster all
//! go by this, so the order in which a node hears of them makes no difference.
//!
//! A command's word is dated after all that its node holds, so a wrong clock cannot keep it from
//! winning. Shortening a ban also makes an unban, which takes over when the short ban ends.

use std::time::Duration;

use super::{ban::Ban, time::Uptime};

/// An unban is kept until after its ban would have ended, and for no longer than this.
pub const LONGEST_UNBAN: Duration = Duration::from_secs(30 * 86_400);

/// The copy of a ban on another node can end later, if that node has booted with a wrong date.
const MARGIN: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// What it says is the latest, whatever the date.
    Command,
    /// The disk or another node, which may be out of date.
    Copy,
}

#[derive(Clone, Copy)]
pub struct Merge {
    pub source: Source,
    /// Whether the bans have copies elsewhere.
    pub keeps_unbans: bool,
    pub now: Uptime,
}

impl Merge {
    /// Puts `ban` among those that its prefix has. Gives what has to be saved for that, in order,
    /// which is nothing if it was out of date.
    pub fn put(&self, held: &mut Vec<Ban>, mut ban: Ban) -> Vec<Ban> {
        if let Some(latest) = latest(held, &ban) {
            match self.source {
                Source::Command => ban.made = ban.made.max(latest.made.next()),
                Source::Copy if ban.supersedes(&latest) => {}
                Source::Copy => return Vec::new(),
            }
        }
        if ban.is_lifted { vec![self.lift(held, ban)] } else { self.impose(held, ban) }
    }

    fn impose(&self, held: &mut Vec<Ban>, ban: Ban) -> Vec<Ban> {
        let is_replaced = |other: &Ban| {
            other.subject() == ban.subject() && !other.is_lifted && !other.is_of_the_program()
        };
        let replaced = held.iter().find(|other| is_replaced(other));
        // Cutting a ban short lifts the rest of it. One rule's ban says nothing of another's.
        let unban = replaced
            .filter(|replaced| self.keeps_unbans && replaced.outlasts(&ban) && !ban.is_automatic())
            .map(|replaced| replaced.lifted(ban.made.previous()));
        let mut changes = Vec::from_iter(unban.map(|unban| self.lift(held, unban)));
        held.retain(|other| !is_replaced(other));
        held.push(ban.clone());
        changes.push(ban);
        changes
    }

    fn lift(&self, held: &mut Vec<Ban>, mut unban: Ban) -> Ban {
        let replaced = held.extract_if(.., |other| other.subject() == unban.subject());
        for replaced in Vec::from_iter(replaced) {
            let margin = if replaced.is_lifted { Duration::ZERO } else { MARGIN };
            unban.end = unban.end.max(replaced.end.after(Some(margin)));
        }
        unban.end = unban.end.min(self.now.after(Some(LONGEST_UNBAN)));
        if self.keeps_unbans {
            held.push(unban.clone());
        }
        unban
    }
}

/// The one that stands among the bans and unbans that have the subject of `like`.
pub fn latest(held: &[Ban], like: &Ban) -> Option<Ban> {
    let own = || held.iter().filter(|ban| ban.subject() == like.subject());
    let unban = own().find(|ban| ban.is_lifted);
    let dated = own().map(|ban| match unban {
        // An unban ends the program's ban at once, so one that is still there came later.
        Some(unban) if ban.is_of_the_program() => {
            Ban { made: ban.made.max(unban.made.next()), ..ban.clone() }
        }
        _ => ban.clone(),
    });
    dated.max_by_key(|ban| (ban.rank(), ban.end))
}
