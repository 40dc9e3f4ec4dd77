//! A list whose file cannot be used, so that its last good entries stay in force.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{List, Policy};
use crate::problem::Problem;

/// Part of the pinned format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stale {
    pub cause: String,
    pub remedy: String,
    /// When the file was first found wanting.
    pub since: SystemTime,
    /// The file can be read, but would cut off the host.
    pub is_held_back: bool,
}

impl List {
    pub fn mark_stale(&mut self, Problem { cause, remedy, .. }: Problem) {
        // Below its first line, a cause only quotes the file.
        let cause = cause.lines().next().unwrap_or_default().into();
        let since = self.stale.take().map_or_else(SystemTime::now, |earlier| earlier.since);
        self.stale = Some(Stale { cause, remedy, since, is_held_back: false });
    }

    pub fn hold_back(&mut self, problem: Problem) {
        self.mark_stale(problem);
        self.stale.iter_mut().for_each(|stale| stale.is_held_back = true);
    }
}

impl Policy {
    pub fn stale_lists(&self) -> impl Iterator<Item = (&List, &Stale)> {
        self.lists().filter_map(|list| Some((list, list.stale.as_ref()?)))
    }
}
