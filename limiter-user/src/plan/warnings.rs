//! What is legal in a policy, and gets a warning.

use super::classifier::Fields;
use crate::{
    policy::{Direction, Policy, PolicyFile},
    problem::Problem,
    quote::some_of,
};

/// Each starts with its file and line.
pub fn of_file(file: &PolicyFile) -> Vec<Problem> {
    let placed = unreachable(&file.policy).map(|(name, problem)| {
        Problem::new(format!("{}: {}", file.position_of_rule(&name), problem.cause), problem.remedy)
    });
    placed.chain(file.lints()).collect()
}

/// Those that `old` did not have. Warnings that came with every change would go unread.
pub fn brought_by(new: &Policy, old: &Policy) -> Vec<Problem> {
    let mut warnings = of_policy(new);
    if !warnings.is_empty() {
        for earlier in of_policy(old) {
            if let Some(at) = warnings.iter().position(|warning| warning.cause == earlier.cause) {
                warnings.remove(at);
            }
        }
    }
    warnings
}

/// After the dry run of `rule` was ended, or else that of the policy: the other kind, if it goes on.
pub fn of_dry_run_left(policy: &Policy, rule: Option<&str>) -> Option<Problem> {
    if rule.is_some() {
        return policy.dry_run.then(|| {
            Problem::new(
                "the whole policy is still in a dry run, so nothing is dropped",
                "end that with --no-dry-run and no --rule",
            )
        });
    }
    let dry = policy.rules.iter().filter(|rule| rule.dry_run);
    let names: Vec<_> = dry.map(|rule| format!("{:?}", rule.name)).collect();
    (!names.is_empty()).then(|| {
        Problem::new(
            format!("a rule's own dry run goes on: {}", some_of(&names, ", ")),
            "end it with --rule NAME --no-dry-run",
        )
    })
}

fn of_policy(policy: &Policy) -> Vec<Problem> {
    let lints = policy.lints().into_iter().map(|lint| lint.problem);
    unreachable(policy).map(|(_, problem)| problem).chain(lints).collect()
}

/// The rules that can never match, by name.
fn unreachable(policy: &Policy) -> impl Iterator<Item = (String, Problem)> {
    Direction::WAYS.into_iter().flat_map(|way| unreachable_facing(&policy.facing(way), way))
}

fn unreachable_facing(policy: &Policy, way: Direction) -> Vec<(String, Problem)> {
    let rules = &policy.rules;
    let unreachable = if rules.is_empty() { Vec::new() } else { Fields::new(policy).unreachable() };
    let warnings = unreachable.into_iter().map(|(index, takers)| {
        let takers: Vec<_> = (0..index)
            .filter(|earlier| takers >> earlier & 1 == 1)
            .map(|earlier| format!("{:?}", rules[earlier].name))
            .collect();
        let (why, remedy) = match takers.is_empty() {
            true => (
                "its conditions contradict each other, or the lists cover all its sources".into(),
                "correct its conditions, or remove it",
            ),
            false => (
                format!("its packets all go to {}", some_of(&takers, " or ")),
                "move it up, or narrow the rules before it",
            ),
        };
        let name = &rules[index].name;
        let cause = format!("the rule {:?} can never match: {why}", way.label(name));
        (name.clone(), Problem::new(cause, remedy))
    });
    warnings.collect()
}
