//! A policy as written, and the way from there to a checked one and back.

use limiter_common::layout::{
    classifier::{MAX_PATTERNS, MAX_RULES},
    plan::MAX_BUCKETS,
};

use super::{FULL_PACKET, Invalid, Limit, Per, Policy, Rule, bytes_per_log, written};
use crate::problem::Problem;

/// The most memory that the logs of sliding windows may take.
const MAX_WINDOW_BYTES: u64 = 4 << 30;

/// Leaves a packet room for the three buckets that an unreadable one has besides.
const MAX_OVERALL_LIMITS: usize = 3;

/// What a file is read into and what flags edit. Only this form can be serialised.
pub type Draft = Policy<written::Limit>;

impl Draft {
    /// The policy in effect, or the first thing that is wrong with it.
    pub fn check(self) -> Result<Policy, Invalid> {
        self.check_prefix_lengths()?;
        self.check_framing()?;
        let overall = self.check_overall()?;
        let rules = self.rules.iter().enumerate().map(|(index, rule)| {
            let checked = self.check_place_of(index).and_then(|()| rule.check());
            let checked = checked.and_then(|rule| check_buckets(&rule, &overall).map(|()| rule));
            checked.map_err(|invalid| invalid.within("rule", index))
        });
        let rules = rules.collect::<Result<_, _>>()?;
        let policy = self.with_limits(overall, rules).completed();
        check_window_sources(&policy)?;
        check_limits_per_customer(&policy)?;
        check_network(&policy)?;
        Ok(policy)
    }

    /// The policy in effect, for a draft that was checked before it was stored.
    pub(super) fn resolve(self) -> Result<Policy, Invalid> {
        let rules = self.rules.iter().map(|rule| {
            let limits = rule.limits.iter().map(|limit| limit.resolve(rule));
            Ok(rule.with_limits(limits.collect::<Result<_, Invalid>>()?))
        });
        let rules = rules.collect::<Result<_, Invalid>>()?;
        let overall = self.overall.iter().map(|limit| limit.resolve(&Rule::default()));
        let overall = overall.collect::<Result<_, _>>()?;
        Ok(self.with_limits(overall, rules).completed())
    }

    fn check_overall(&self) -> Result<Vec<Limit>, Invalid> {
        let checked = self.overall.iter().enumerate().map(|(index, limit)| {
            let checked = if index < MAX_OVERALL_LIMITS {
                limit.check(&Rule::default())
            } else {
                let cause = format!("a policy has at most {MAX_OVERALL_LIMITS} limits at its top");
                Err(Invalid::at("rate", Problem::new(cause, "remove the loosest one")))
            };
            checked.map_err(|invalid| invalid.within("limit", index))
        });
        checked.collect()
    }

    fn check_prefix_lengths(&self) -> Result<(), Invalid> {
        for (key, length, most) in [
            ("ipv4_prefix", self.ipv4_prefix, 32),
            ("ipv6_prefix", self.ipv6_prefix, 128),
            ("ipv4_subnet", self.ipv4_subnet, 32),
            ("ipv6_subnet", self.ipv6_subnet, 128),
        ] {
            if length > most {
                let problem = Problem::new(
                    format!("/{length} is longer than the address"),
                    format!("choose at most {most}"),
                );
                return Err(Invalid::at(key, problem));
            }
        }
        Ok(())
    }

    /// Checks that the rules before this one leave it room, and its name.
    fn check_place_of(&self, index: usize) -> Result<(), Invalid> {
        let name = &self.rules[index].name;
        let patterns = self.rules[..=index].iter().flat_map(|rule| rule.payload.iter().flatten());
        let problem = if self.rules[..=index].iter().map(Rule::ways).sum::<usize>() > MAX_RULES {
            Problem::new(
                format!(
                    "a policy has at most {MAX_RULES} rules, and one in both directions counts twice"
                ),
                "merge some: a rule takes lists of ports and prefixes",
            )
        } else if patterns.count() > MAX_PATTERNS as usize {
            let problem = Problem::new(
                format!("a policy has at most {MAX_PATTERNS} patterns of payload"),
                "merge some with a mask, or shorten them to what they have in common",
            );
            return Err(Invalid::at("payload", problem));
        } else if self.rules[..index].iter().any(|earlier| earlier.name == *name) {
            Problem::new(
                format!("two rules are named {name:?}"),
                "rename one: a name identifies a rule's buckets and counters",
            )
        } else {
            return Ok(());
        };
        Err(Invalid::at("name", problem))
    }
}

fn check_buckets(rule: &Rule, overall: &[Limit]) -> Result<(), Invalid> {
    // One more counts by source.
    const MOST: usize = MAX_BUCKETS - 1;
    let limits = rule.limits.iter().chain(overall);
    if limits.map(|limit| 1 + usize::from(limit.has_three_colours())).sum::<usize>() > MOST {
        let cause = format!(
            "with those at the top, the rule's limits have more than {MOST} buckets, as a meter \
             of three colours has two"
        );
        return Err(Invalid::at("name", Problem::new(cause, "remove the loosest one")));
    }
    Ok(())
}

fn check_limits_per_customer(policy: &Policy) -> Result<(), Invalid> {
    let check = |limits: &[Limit], others: &[Limit]| {
        let is_plan = |limit: &Limit| limit.per == Per::Customer;
        let Some(last) = limits.iter().rposition(is_plan) else { return Ok(()) };
        let problem = if policy.customers.is_none() {
            Problem::new(
                "this limit is per customer, and the policy has no customers",
                "name their file at its top, as in customers = \"customers.csv\"",
            )
        } else if limits[..last].iter().chain(others).any(is_plan) {
            Problem::new(
                "a packet would meet two limits per customer, and pay for its plan twice",
                "remove one of them",
            )
        } else {
            return Ok(());
        };
        Err(Invalid::at("per", problem).within("limit", last))
    };
    check(&policy.overall, &[])?;
    policy.rules.iter().enumerate().try_for_each(|(index, rule)| {
        check(&rule.limits, &policy.overall).map_err(|invalid| invalid.within("rule", index))
    })
}

fn check_network(policy: &Policy) -> Result<(), Invalid> {
    let mut plans = policy.limits().filter(|limit| limit.per == Per::Customer);
    if policy.network.is_some() && !plans.any(|limit| limit.max_delay().is_some()) {
        let problem = Problem::new(
            "a network is shared among customers by delaying them, and no limit per customer delays",
            "name their file with `customers`, and give a limit per = \"customer\" and action = \"delay\"",
        );
        return Err(Invalid::at("network", problem));
    }
    Ok(())
}

fn check_window_sources(policy: &Policy) -> Result<(), Invalid> {
    let most = MAX_WINDOW_BYTES / bytes_per_log(policy.longest_window().unwrap_or(0));
    if policy.window_sources.is_some_and(|sources| !(1..=most).contains(&sources.into())) {
        let problem = Problem::new(
            format!(
                "sliding windows need room for a source, in at most {} GiB",
                MAX_WINDOW_BYTES >> 30
            ),
            format!("choose from 1 to {most} window sources"),
        );
        return Err(Invalid::at("window_sources", problem));
    }
    Ok(())
}

impl Policy {
    /// With what its parts take from the settings at its top.
    fn completed(mut self) -> Self {
        if let Some(customers) = &mut self.customers {
            customers.network_path = self.network.clone();
        }
        let frame = self.framing().size_of(FULL_PACKET as u32, 1).into();
        if self.framing().is_counted != 0 {
            let limits =
                self.rules.iter_mut().flat_map(|rule| &mut rule.limits).chain(&mut self.overall);
            limits.for_each(|limit| limit.fit_to_a_modem(frame));
        }
        self
    }

    /// The policy as it was written, without what was derived from that.
    pub fn into_draft(self) -> Draft {
        let rules = self.rules.iter().map(|rule| {
            rule.with_limits(rule.limits.iter().map(|limit| limit.written.clone()).collect())
        });
        let rules = rules.collect();
        let overall = self.overall.iter().map(|limit| limit.written.clone()).collect();
        self.with_limits(overall, rules)
    }
}
