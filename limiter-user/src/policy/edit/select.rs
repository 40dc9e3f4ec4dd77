//! Finds the rule or the limit that a flag is for.

use crate::{
    policy::{DEFAULT_RULE, Draft, Per, Rate, Rule, written},
    problem::Problem,
};

pub type DraftRule = Rule<written::Limit>;

const EDIT_THE_FILE: &str = "save the policy with `limiter status IFACE --config --name-files`, edit it, and `limiter apply` it";

pub fn only_rule(policy: &mut Draft) -> Result<&mut DraftRule, Problem> {
    if policy.rules.is_empty() {
        policy.rules.push(Rule { name: DEFAULT_RULE.into(), ..Rule::default() });
    }
    match &mut policy.rules[..] {
        [rule] => Ok(rule),
        rules => Err(Problem::new(
            format!("the policy has {} rules, and a flag cannot say which to change", rules.len()),
            format!("add --rule with one of {}; or {EDIT_THE_FILE}", names(rules)),
        )),
    }
}

pub fn rule_named<'a>(policy: &'a mut Draft, name: &str) -> Result<&'a mut DraftRule, Problem> {
    let remedy = match &policy.rules[..] {
        [] => "leave --rule out, as the policy has no rules".into(),
        rules => format!("name one of {}", names(rules)),
    };
    let found = policy.rules.iter_mut().find(|rule| rule.name == name);
    found.ok_or_else(|| Problem::new(format!("the policy has no rule named {name:?}"), remedy))
}

fn names(rules: &[DraftRule]) -> String {
    rules.iter().map(|rule| format!("{:?}", rule.name)).collect::<Vec<_>>().join(", ")
}

/// The one limit of its kind, made if need be, and with `rate` if that is given.
pub fn limit_per<'a>(
    rule: &'a mut DraftRule,
    per: Per,
    rate: Option<&Rate>,
) -> Result<&'a mut written::Limit, Problem> {
    let limits = &mut rule.limits;
    let positions: Vec<_> = (0..limits.len()).filter(|index| limits[*index].per == per).collect();
    let limit = match (&positions[..], rate) {
        ([position], _) => &mut limits[*position],
        ([], Some(rate)) => limits.push_mut(written::Limit::new(rate.clone(), per)),
        ([], None) => {
            return Err(Problem::new(
                "a capacity, a cost or a meter needs a rate per source",
                "add --rate",
            )
            .usage());
        }
        _ => {
            return Err(Problem::new(
                format!(
                    "the rule has several limits per {per}, and a flag cannot say which to change"
                ),
                EDIT_THE_FILE,
            ));
        }
    };
    if let Some(rate) = rate {
        // A capacity of 200 packets must not live on as one of 200 bytes.
        if rate.unit != limit.rate.unit {
            (limit.capacity, limit.excess_capacity, limit.peak_capacity, limit.cost) =
                Default::default();
        }
        limit.rate = rate.clone();
    }
    Ok(limit)
}
