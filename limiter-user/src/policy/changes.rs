//! What differs between two policies, in words.

use super::{CustomerChanges, List, Network, Policy, Prefix, Rule, Side};
use crate::quote::some_of;

impl Policy {
    /// One line for each difference, marked `+`, `-` or `~`.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for ((key, was), (_, now)) in old.settings().into_iter().zip(self.settings()) {
            if was != now {
                lines.push(format!("~ {key}: {was} -> {now}"));
            }
        }
        for side in [Side::Allow, Side::Deny] {
            // Sorting millions of entries should not hold up a change of rate.
            if old.side(side) == self.side(side) {
                continue;
            }
            let [was, now] = [old, self]
                .map(|policy| sorted(policy.listings(side).map(|listing| listing.prefix)));
            for (mark, prefixes) in
                [('+', missing_from(&was, &now)), ('-', missing_from(&now, &was))]
            {
                if !prefixes.is_empty() {
                    lines.push(format!("{mark} {side} {}", some_of(&prefixes, ", ")));
                }
            }
        }
        let CustomerChanges { added, changed, removed } =
            CustomerChanges::between(old.customers.as_ref(), self.customers.as_ref());
        for (mark, names) in [('+', added), ('~', changed), ('-', removed)] {
            if !names.is_empty() {
                lines.push(format!("{mark} customers: {}", some_of(&names, ", ")));
            }
        }
        let none = Network::default();
        for (mark, names) in
            self.nodes().unwrap_or(&none).changes_from(old.nodes().unwrap_or(&none))
        {
            if !names.is_empty() {
                lines.push(format!("{mark} nodes: {}", some_of(&names, ", ")));
            }
        }
        for (mark, these, those) in
            [('-', &old.overall, &self.overall), ('+', &self.overall, &old.overall)]
        {
            let only = these.iter().filter(|limit| !those.contains(limit));
            lines.extend(only.map(|limit| format!("{mark} over all rules: {limit}")));
        }
        for rule in old.rules.iter().filter(|rule| self.rule(&rule.name).is_none()) {
            lines.push(format!("- rule {}, with its buckets and counters", rule.name));
        }
        for rule in &self.rules {
            let earlier = old.rule(&rule.name);
            if earlier != Some(rule) {
                lines.push(format!(
                    "{} rule {}",
                    if earlier.is_some() { '~' } else { '+' },
                    rule.name
                ));
                let was = earlier.map(facts).unwrap_or_default();
                let now = facts(rule);
                lines.extend(
                    was.iter()
                        .filter(|fact| !now.contains(fact))
                        .map(|fact| format!("    - {fact}")),
                );
                lines.extend(
                    now.iter()
                        .filter(|fact| !was.contains(fact))
                        .map(|fact| format!("    + {fact}")),
                );
                lines.extend(
                    earlier.filter(|_| was == now).map(|old| unseen_change(old, rule).into()),
                );
            }
        }
        if self.order_of_rules_in(old) != old.order_of_rules_in(self) {
            lines.push(format!("~ order of rules: {}", self.order_of_rules_in(self).join(", ")));
        }
        lines
    }

    fn settings(&self) -> [(&str, String); 9] {
        let peers = self.tunnels.iter().map(Prefix::to_string);
        [
            ("ipv4_prefix", self.ipv4_prefix.to_string()),
            ("ipv6_prefix", self.ipv6_prefix.to_string()),
            ("ipv4_subnet", self.ipv4_subnet.to_string()),
            ("ipv6_subnet", self.ipv6_subnet.to_string()),
            ("dry_run", self.dry_run.to_string()),
            ("allow_replies", self.allow_replies.to_string()),
            ("framing", self.framing_in_words().unwrap_or("none".into())),
            ("tunnels", format!("[{}]", peers.collect::<Vec<_>>().join(", "))),
            (
                "window_sources",
                self.window_sources.map_or("default".into(), |count| count.to_string()),
            ),
        ]
    }

    fn rule(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == name)
    }

    /// The names of this policy's rules that `other` has too.
    fn order_of_rules_in(&self, other: &Self) -> Vec<&str> {
        self.rules
            .iter()
            .map(|rule| &*rule.name)
            .filter(|name| other.rule(name).is_some())
            .collect()
    }
}

impl List {
    /// How many prefixes.
    pub fn added_and_removed_since(&self, old: &Self) -> (u64, u64) {
        let was = sorted(old.prefixes());
        let now = sorted(self.prefixes());
        (missing_from(&was, &now).len() as u64, missing_from(&now, &was).len() as u64)
    }
}

fn sorted(prefixes: impl Iterator<Item = Prefix>) -> Vec<Prefix> {
    let mut prefixes: Vec<_> = prefixes.collect();
    prefixes.sort_unstable();
    prefixes.dedup();
    prefixes
}

/// Those of `wanted` that `held` lacks. Both are sorted.
fn missing_from(held: &[Prefix], wanted: &[Prefix]) -> Vec<Prefix> {
    let mut held = held.iter().peekable();
    let is_missing = |prefix: &&Prefix| {
        while held.next_if(|held| held < prefix).is_some() {}
        held.peek() != Some(prefix)
    };
    wanted.iter().filter(is_missing).copied().collect()
}

/// For two rules that read alike in words, which name only a few values of each condition.
fn unseen_change(old: &Rule, new: &Rule) -> &'static str {
    let conditions = |rule: &Rule| -> Rule {
        Rule { limits: Vec::new(), action: None, max_delay: None, ..rule.clone() }
    };
    match conditions(old) == conditions(new) {
        true => "    ~ written differently, to the same effect",
        false => "    ~ other entries in its lists",
    }
}

fn facts(rule: &Rule) -> Vec<String> {
    [format!("matches {}", rule.conditions())].into_iter().chain(rule.effects()).collect()
}
