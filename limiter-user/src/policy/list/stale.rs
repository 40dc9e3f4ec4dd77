//! A list whose file cannot be used, so that its last good entries stay in force.

use std::{net::IpAddr, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::{List, Policy};
use crate::{
    policy::{Per, Rule},
    problem::Problem,
};

/// Part of the pinned format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stale {
    pub cause: String,
    pub remedy: String,
    /// When the file was first found wanting.
    pub since: SystemTime,
    /// Those that the guard against lock-out knew of when it last held the file back.
    pub guarded: Vec<Guarded>,
}

/// A default gateway, or else an SSH client.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guarded {
    pub address: IpAddr,
    pub is_gateway: bool,
    pub is_banned: bool,
}

impl List {
    pub fn mark_stale(&mut self, problem: Problem) {
        let guarded = self.stale.as_ref().map(|earlier| earlier.guarded.clone());
        self.hold_back(problem, guarded.unwrap_or_default());
    }

    /// A download that stopped between two rows leaves a good file, but most of those whom it spared are gone.
    fn shrinkage_from(&self, earlier: &Self) -> Option<Problem> {
        const FEWEST_TO_TELL: usize = 10;
        let size = |list: &Self| match list.rows {
            Some(_) => (list.customers().count(), "customers"),
            None => (list.entries().len(), "entries"),
        };
        let ((was, noun), (now, _)) = (size(earlier), size(self));
        (was >= FEWEST_TO_TELL && 2 * now < was).then(|| {
            Problem::new(
                format!("{self} has shrunk from {was} {noun} to {now}, as if it were cut short"),
                "fetch it again, or add --force if that is right",
            )
        })
    }

    pub fn hold_back(&mut self, Problem { cause, remedy, .. }: Problem, guarded: Vec<Guarded>) {
        // Below its first line, a cause only quotes the file.
        let cause = cause.lines().next().unwrap_or_default().into();
        let since = self.stale.take().map_or_else(SystemTime::now, |earlier| earlier.since);
        self.stale = Some(Stale { cause, remedy, since, guarded });
    }
}

impl Policy {
    /// As much of it as is safe to enforce without the lists that could not be read. A list that
    /// spares addresses may be all that keeps the host within reach, so with one of those missing,
    /// nothing is denied outright.
    pub fn without_unread_lists(mut self) -> Self {
        let is_unread = |list: &List| !list.is_read();
        let needs_unread = |rule: &Rule| {
            [&rule.from_files, &rule.to_files].into_iter().flatten().flatten().any(is_unread)
        };
        let may_spare = |rule: &Rule| needs_unread(rule) && !rule.drops_all();
        if self.allow_files.iter().any(is_unread) || self.rules.iter().any(may_spare) {
            self = self.without_denials();
            self.rules.retain(|rule| !rule.drops_all());
        }
        self.allow_files.retain(|list| !is_unread(list));
        self.deny_files.retain(|list| !is_unread(list));
        self.rules.retain(|rule| !needs_unread(rule));
        if self.customers.take_if(|list| is_unread(list)).is_some() {
            self.network = None;
            self.overall.retain(|limit| limit.per != Per::Customer);
            for rule in self.rules.iter_mut().filter(|rule| !rule.limits.is_empty()) {
                rule.limits.retain(|limit| limit.per != Per::Customer);
                if rule.limits.is_empty() {
                    rule.action = None;
                    rule.max_delay = None;
                    rule.ban = None;
                }
            }
        }
        self
    }

    /// Keeps the `earlier` entries of each allow list or customers file that has lost most of them.
    pub fn hold_back_shrunk_lists(&mut self, earlier: impl Fn(&List) -> Option<List>) {
        for list in self.allow_files.iter_mut().chain(&mut self.customers) {
            let Some(mut kept) = earlier(list) else { continue };
            if let Some(problem) = list.shrinkage_from(&kept) {
                kept.mark_stale(problem);
                *list = kept;
            }
        }
    }

    /// Its own list of the same file and `where`.
    pub fn list_like(&self, other: &List) -> Option<&List> {
        self.lists().find(|list| list.path == other.path && list.filter == other.filter)
    }

    pub fn stale_lists(&self) -> impl Iterator<Item = (&List, &Stale)> {
        self.lists().filter_map(|list| Some((list, list.stale.as_ref()?)))
    }
}
