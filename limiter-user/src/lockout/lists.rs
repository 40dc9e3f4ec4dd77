//! Holds back a list's new entries if they would cut off the host. Nobody reads a download first.

use anyhow::Result;

use super::{Lifelines, check, check_against, drop_rules};
use crate::{
    policy::{LastGood, Policy, Prefix, Side},
    problem::Problem,
};

/// Refuses a policy that cuts a lifeline, unless the last good copies of its lists cut none.
pub fn safe_to_attach(policy: Policy, last_good: LastGood) -> Result<Policy> {
    let Err(refusal) = check(&policy, true, &[]) else { return Ok(policy) };
    let mut earlier = policy.clone();
    for (.., list) in earlier.lists_mut() {
        if let Some(copy) = last_good(list) {
            *list = copy;
        }
    }
    check(&earlier, true, &[]).map_err(|_| refusal)?;
    with_safe_lists(&earlier, policy, &[])
}

/// Takes from `fresh` each list that cuts no lifeline which `earlier` lets through, and marks the
/// others as stale. The two policies differ only in the entries of their lists.
pub fn with_safe_lists(earlier: &Policy, fresh: Policy, bans: &[Prefix]) -> Result<Policy> {
    let mut lifelines = Lifelines::find()?;
    lifelines.0.retain(|lifeline| !is_cut(lifeline.remote.ip().into(), earlier, bans));
    let objection = |policy: &Policy| {
        let checked = check_against(&lifelines, policy, true, bans);
        let error = checked.and_then(|()| drop_rules::check(policy, earlier)).err();
        error.map(anyhow::Error::downcast::<Problem>).transpose()
    };
    if objection(&fresh)?.is_none() {
        return Ok(fresh);
    }
    let mut safe = earlier.clone();
    for (index, list) in fresh.lists().enumerate() {
        let mut tried = safe.clone();
        tried.lists_mut().nth(index).into_iter().for_each(|(.., its)| *its = list.clone());
        match (objection(&tried)?, safe.lists_mut().nth(index)) {
            (Some(problem), Some((.., kept))) => kept.hold_back(problem),
            (None, Some((.., kept))) => *kept = list.clone(),
            (_, None) => {}
        }
    }
    Ok(safe)
}

fn is_cut(address: Prefix, policy: &Policy, bans: &[Prefix]) -> bool {
    let is_on = |side| policy.listing_of(side, address).is_some();
    (is_on(Side::Deny) || bans.iter().any(|ban| ban.covers(address))) && !is_on(Side::Allow)
}
