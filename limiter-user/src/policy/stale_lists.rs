//! What a policy enforces while some of its lists cannot be used.

use super::{List, Per, Policy, Rule, Stale};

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
