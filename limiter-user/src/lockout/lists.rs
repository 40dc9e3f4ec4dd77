//! Holds back a list's new entries if they would cut off the host. Nobody reads a download first.

use anyhow::Result;

use super::{
    GuardedPeers, check, check_against, drop_rules,
    peers::{GuardedPeer, Role, SSH_PORT},
};
use crate::{
    policy::{Guarded, Policy, Prefix, Side},
    problem::Problem,
    saved::StateDir,
};

/// Refuses a policy that newly cuts a guarded peer, unless the last good copies of its lists cut none.
/// At boot there is no route and no SSH client yet, so those that a list was held back for count too.
pub fn safe_to_attach(policy: Policy, saved: Option<&StateDir>) -> Result<Policy> {
    let verdict = check(&policy);
    let guarded = saved.map(|dir| dir.guarded(&policy)).unwrap_or_default();
    let Some(dir) = saved.filter(|_| verdict.is_err() || !guarded.is_empty()) else {
        return verdict.map(|()| policy);
    };
    let mut earlier = policy.clone();
    for (.., list) in earlier.lists_mut() {
        if let Some(copy) = dir.last_good(list) {
            *list = copy;
        }
    }
    if verdict.is_ok() && check(&earlier).is_err() {
        return Ok(policy);
    }
    // Whoever was cut off before the restart is no reason to refuse, or a listed bot could keep the
    // limits from coming up by connecting to sshd.
    let last_in_force = dir.last_good_policy().map_or_else(
        || {
            let mut copies = Policy::default();
            copies
                .deny_files
                .extend(policy.deny_files.iter().filter_map(|list| dir.last_good(list)));
            copies
        },
        |(policy, _)| policy,
    );
    let mut peers = GuardedPeers::find()?;
    let mut bans = Vec::new();
    peers.0.retain(|peer| !is_cut(peer.remote.ip().into(), &last_in_force, &[]));
    let check = |policy: &Policy| {
        check_against(&peers, policy, &[])?;
        drop_rules::check_against(&peers, policy, &last_in_force)
    };
    if check(&earlier).is_err() {
        return check(&policy).map(|()| policy);
    }
    for Guarded { address, is_gateway, is_banned } in &guarded {
        if peers.0.iter().all(|known| known.remote.ip() != *address) {
            let role = if *is_gateway { Role::Gateway } else { Role::SshClient };
            peers.0.push(GuardedPeer::from(role, *address, SSH_PORT));
        }
        bans.extend(is_banned.then_some(Prefix::from(*address)));
    }
    sparing(peers, &earlier, policy, &bans)
}

/// Takes from `fresh` each list that cuts no guarded peer which `earlier` lets through, and marks the
/// others as stale. The two policies differ only in the entries of their lists.
pub fn with_safe_lists(earlier: &Policy, fresh: Policy, bans: &[Prefix]) -> Result<Policy> {
    sparing(GuardedPeers::find()?, earlier, fresh, bans)
}

fn sparing(
    mut peers: GuardedPeers,
    earlier: &Policy,
    fresh: Policy,
    bans: &[Prefix],
) -> Result<Policy> {
    peers.0.retain(|peer| !is_cut(peer.remote.ip().into(), earlier, bans));
    let objection = |policy: &Policy| {
        let checked = check_against(&peers, policy, bans);
        let error = checked.and_then(|()| drop_rules::check_against(&peers, policy, earlier)).err();
        error.map(anyhow::Error::downcast::<Problem>).transpose()
    };
    if objection(&fresh)?.is_none() {
        return Ok(fresh);
    }
    let guarded = Vec::from_iter(peers.0.iter().map(|peer| Guarded {
        address: peer.remote.ip(),
        is_gateway: peer.role == Role::Gateway,
        is_banned: bans.iter().any(|ban| ban.covers(peer.remote.ip().into())),
    }));
    let mut safe = earlier.clone();
    for (index, list) in fresh.lists().enumerate() {
        let mut tried = safe.clone();
        tried.lists_mut().nth(index).into_iter().for_each(|(.., place)| *place = list.clone());
        match (objection(&tried)?, safe.lists_mut().nth(index)) {
            (Some(problem), Some((.., kept))) => kept.hold_back(problem, guarded.clone()),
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
