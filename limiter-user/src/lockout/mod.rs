//! Keeps an operator from cutting off the host, or themselves.

mod drop_rules;
mod lifelines;
mod lists;

use anyhow::{Result, bail};
pub use lifelines::Lifelines;
pub use lists::{safe_to_attach, with_safe_lists};

use crate::{
    attachment::State,
    bans::Uptime,
    policy::{Policy, Prefix, Side},
    problem::Problem,
};

/// Refuses if any of `bans` covers an address that must get through, or if the policy is new and
/// cuts one off.
pub fn check(policy: &Policy, is_new: bool, bans: &[Prefix]) -> Result<()> {
    if is_new {
        drop_rules::check(policy, &Policy::default())?;
    }
    check_addresses(policy, is_new, bans)
}

fn check_addresses(policy: &Policy, with_deny_lists: bool, bans: &[Prefix]) -> Result<()> {
    if bans.is_empty() && !(with_deny_lists && policy.listings(Side::Deny).next().is_some()) {
        return Ok(());
    }
    check_against(&Lifelines::find()?, policy, with_deny_lists, bans)
}

fn check_against(
    lifelines: &Lifelines,
    policy: &Policy,
    with_deny_lists: bool,
    bans: &[Prefix],
) -> Result<()> {
    let covered_by = |prefix| lifelines.covered_by(prefix, policy);
    let denied = policy.listings(Side::Deny).filter(|_| with_deny_lists).find_map(|listing| {
        covered_by(listing.prefix).map(|lifeline| (listing.to_string(), lifeline))
    });
    let banned = || {
        bans.iter().find_map(|ban| {
            covered_by(*ban).map(|lifeline| (format!("the ban of {ban}"), lifeline))
        })
    };
    if let Some((entry, (role, address))) = denied.or_else(banned) {
        bail!(Problem::new(
            format!("{entry} covers the {role} {address}"),
            format!("put {address} on the allow list, or add --force if you mean to cut it off"),
        ));
    }
    Ok(())
}

/// Refuses a new policy that would cut off the host, by itself or by exposing it to a ban.
pub fn check_change(state: &State, policy: &Policy) -> Result<()> {
    check_addresses(policy, true, &held_back_bans(state)?)?;
    check_drop_rules(state, policy)
}

/// Refuses a new policy whose rules drop a lifeline that those in force let through.
pub fn check_drop_rules(state: &State, policy: &Policy) -> Result<()> {
    drop_rules::check(policy, state.policy())
}

/// A ban that no allow entry holds back is already in force, and was forced if it had to be.
pub fn held_back_bans(state: &State) -> Result<Vec<Prefix>> {
    let allowed = state.policy().listings(Side::Allow).map(|listing| listing.prefix).collect();
    Ok(state.bans()?.overlapping(&allowed, Uptime::now())?.iter().map(|ban| ban.prefix).collect())
}
