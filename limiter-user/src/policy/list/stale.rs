//! A list whose file cannot be used, so that its last good entries stay in force.

use std::{net::IpAddr, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::List;
use crate::problem::Problem;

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
    pub(in crate::policy) fn shrinkage_from(&self, earlier: &Self) -> Option<Problem> {
        const FEWEST_TO_TELL: usize = 10;
        let size = |list: &Self| match list.rows {
            Some(_) => (list.customers().count(), "customers"),
            None => (list.entries().len(), "entries"),
        };
        let (was, noun) = size(earlier);
        let (now, _) = size(self);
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
