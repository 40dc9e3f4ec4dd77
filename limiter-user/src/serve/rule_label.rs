//! The `rule` label of a metric.

use crate::{plan::NO_RULE, policy::Direction};

/// The label of a policy's rule. A name that could be taken for another label is put in quotes.
pub fn of_rule(name: &str, direction: Direction) -> String {
    let is_ambiguous = name == NO_RULE
        || (name.starts_with("(removed ") && name.ends_with(')'))
        || name.ends_with(&Direction::Egress.label(""))
        || (name.starts_with('\'') && name.ends_with('\''));
    match is_ambiguous {
        true => direction.label(&format!("'{name}'")),
        false => direction.label(name),
    }
}

/// The label of the packets that reach no rule.
pub fn of_no_rule(direction: Direction) -> String {
    direction.label(NO_RULE)
}

/// The label of the rules that are gone. It changes each time that their counts jump, or the jump
/// would be read as traffic.
pub fn of_removed(removals: impl std::fmt::Display) -> String {
    format!("(removed {removals})")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_two_series_have_one_label() {
        let names =
            ["web", "web (egress)", "(none)", "(none) (egress)", "'(none)'", "(removed 1)", "'"];
        let mut labels = HashSet::from([of_removed(1)]);
        for direction in [Direction::Ingress, Direction::Egress] {
            assert!(labels.insert(of_no_rule(direction)));
            for name in names {
                assert!(labels.insert(of_rule(name, direction)), "{name}");
            }
        }
    }

    #[test]
    fn an_ordinary_name_is_its_own_label() {
        for name in ["web", "dns (udp)", "(other)", "bob's"] {
            assert_eq!(of_rule(name, Direction::Ingress), name);
        }
    }
}
