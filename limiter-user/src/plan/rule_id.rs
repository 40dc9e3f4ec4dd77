//! What identifies a rule in the data path: across changes of policy, and across a cluster.

use serde::{Deserialize, Serialize};

use crate::policy::Direction;

/// Stands for the name of a rule, for packets that match none.
pub const NO_RULE: &str = "(none)";

/// A policy's rule in both directions is two rules in the data path, with an id each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct RuleId {
    pub direction: Direction,
    pub kind: RuleKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RuleKind {
    /// ARP and other link control. Its counters also take the packets that match no rule.
    Control,
    /// Drops and counts the sources on the deny list.
    Denied,
    /// Drops and counts the sources that are banned.
    Banned,
    /// Limits DHCP and the like, where they would be dropped with all the rest.
    Upkeep,
    /// Limits the packets that would escape a rule by being unreadable, such as stray fragments.
    Unreadable,
    /// Holds the packets that match no rule to the limits at the top of the policy.
    Unmatched,
    /// One of the policy's own.
    Named(String),
}

impl RuleId {
    pub fn named(direction: Direction, name: &str) -> Self {
        Self { direction, kind: RuleKind::Named(name.into()) }
    }

    /// The name in the policy. Nothing, for a rule that limiter adds.
    pub fn name(&self) -> Option<&str> {
        match &self.kind {
            RuleKind::Named(name) => Some(name),
            _ => None,
        }
    }

    /// What its floods are reported under. Nothing, for a rule that can have none.
    pub fn name_in_floods(&self) -> Option<&str> {
        self.name()
            .or(matches!(self.kind, RuleKind::Unmatched | RuleKind::Unreadable).then_some(NO_RULE))
    }

    pub fn is_builtin(&self) -> bool {
        self.name().is_none()
    }

    /// Its packets are not listed by source.
    pub fn is_for_the_link(&self) -> bool {
        matches!(self.kind, RuleKind::Control | RuleKind::Upkeep)
    }

    pub fn is_control(&self) -> bool {
        self.kind == RuleKind::Control
    }
}

// The stored spelling. Manifests hold it and a cluster's ids are digests of it, so it never changes.
// A policy's names are not empty and do not start with a space, so none can be taken for these.
const CONTROL: &str = "";
const DENIED: &str = " denied";
const BANNED: &str = " banned";
const UPKEEP: &str = " upkeep";
const UNREADABLE: &str = " unreadable";
const UNMATCHED: &str = " unmatched";
const EGRESS_PREFIX: &str = " egress ";

impl From<RuleId> for String {
    fn from(id: RuleId) -> Self {
        let prefix = if id.direction.is_ingress() { "" } else { EGRESS_PREFIX };
        let rest = match &id.kind {
            RuleKind::Control => CONTROL,
            RuleKind::Denied => DENIED,
            RuleKind::Banned => BANNED,
            RuleKind::Upkeep => UPKEEP,
            RuleKind::Unreadable => UNREADABLE,
            RuleKind::Unmatched => UNMATCHED,
            RuleKind::Named(name) => name,
        };
        format!("{prefix}{rest}")
    }
}

impl From<String> for RuleId {
    fn from(stored: String) -> Self {
        let (direction, rest) = match stored.strip_prefix(EGRESS_PREFIX) {
            Some(rest) => (Direction::Egress, rest),
            None => (Direction::Ingress, &*stored),
        };
        let kind = match rest {
            CONTROL => RuleKind::Control,
            DENIED => RuleKind::Denied,
            BANNED => RuleKind::Banned,
            UPKEEP => RuleKind::Upkeep,
            UNREADABLE => RuleKind::Unreadable,
            UNMATCHED => RuleKind::Unmatched,
            name => RuleKind::Named(name.into()),
        };
        Self { direction, kind }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_spelling_never_changes() {
        use Direction::{Egress, Ingress};
        for (direction, kind, stored) in [
            (Ingress, RuleKind::Control, ""),
            (Ingress, RuleKind::Denied, " denied"),
            (Ingress, RuleKind::Banned, " banned"),
            (Ingress, RuleKind::Named("denied".into()), "denied"),
            (Ingress, RuleKind::Named("egress web".into()), "egress web"),
            (Ingress, RuleKind::Upkeep, " upkeep"),
            (Ingress, RuleKind::Unmatched, " unmatched"),
            (Egress, RuleKind::Control, " egress "),
            (Egress, RuleKind::Unreadable, " egress  unreadable"),
            (Egress, RuleKind::Named("web".into()), " egress web"),
        ] {
            let id = RuleId { direction, kind };
            assert_eq!(serde_json::to_value(&id).unwrap(), stored);
            assert_eq!(serde_json::from_value::<RuleId>(stored.into()).unwrap(), id);
            // This is what a cluster digests.
            assert_eq!(postcard::to_stdvec(&id).unwrap(), postcard::to_stdvec(stored).unwrap());
        }
    }
}
