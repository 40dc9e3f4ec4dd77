//! What a rule or a policy means for one direction.

use super::{Direction, Policy, Rule};

impl Rule {
    /// The rule as the data path applies it one way, where `from` always means the far end.
    pub fn facing(&self, way: Direction) -> Option<Self> {
        let mut rule = self.clone();
        match self.direction.unwrap_or_default() {
            Direction::Both => {}
            own if own != way => return None,
            Direction::Ingress => {}
            Direction::Egress => {
                std::mem::swap(&mut rule.from, &mut rule.to);
                std::mem::swap(&mut rule.from_files, &mut rule.to_files);
                std::mem::swap(&mut rule.source_port, &mut rule.port);
            }
        }
        rule.ban = rule.ban.filter(|_| way.is_ingress());
        Some(rule)
    }
}

impl Policy {
    pub fn facing(&self, way: Direction) -> Self {
        let rules = self.rules.iter().filter_map(|rule| rule.facing(way)).collect();
        let policy = Self { rules, ..self.clone() };
        if way.is_ingress() { policy } else { policy.without_denials() }
    }

    /// Whether it is a router's, which shares a link out among the hosts behind it.
    pub fn shapes_a_network(&self) -> bool {
        let delays = |way| {
            let mut rules = self.rules.iter().filter(|rule| !rule.dry_run);
            rules.any(|rule| {
                let mut limits = rule.limits.iter().chain(self.limits_over(rule));
                rule.facing(way).is_some() && limits.any(|limit| limit.max_delay().is_some())
            })
        };
        self.customers.is_some() || Direction::WAYS.into_iter().all(delays)
    }

    /// Those that decide what becomes of incoming packets.
    pub fn deciding_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|rule| !rule.dry_run && rule.direction != Some(Direction::Egress))
    }

    pub fn only_tunnels(&self) -> Self {
        Self { tunnels: self.tunnels.clone(), ..Self::default() }
    }

    pub fn denies_any(&self) -> bool {
        !self.deny.is_empty() || !self.deny_files.is_empty()
    }

    pub fn without_denials(self) -> Self {
        Self { deny: Vec::new(), deny_files: Vec::new(), ..self }
    }
}
