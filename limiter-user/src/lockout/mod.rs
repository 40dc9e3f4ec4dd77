//! Keeps an operator from cutting off the host, or themselves.

mod drop_rules;
mod lists;
mod peers;

use anyhow::Result;
pub use lists::{safe_to_attach, with_safe_lists};
pub use peers::GuardedPeers;

use crate::{
    attachment::State,
    bans::{Ban, Covers, Uptime},
    policy::{Policy, Prefix, Side},
    problem::Problem,
};

/// Refuses a first policy that cuts off an address that must get through.
pub fn check(policy: &Policy) -> Result<()> {
    drop_rules::check(policy, &Policy::default())?;
    check_addresses(policy, &[])
}

/// Refuses bans that do.
pub fn check_bans(policy: &Policy, bans: &[Ban]) -> Result<()> {
    if bans.is_empty() {
        return Ok(());
    }
    let peers = GuardedPeers::find()?;
    let cut = |ban: &Ban| Some((format!("the ban of {}", ban.prefix), peers.cut_by(ban, policy)?));
    bans.iter().find_map(cut).map_or(Ok(()), |(entry, peer)| Err(refusal(&entry, peer)))
}

impl GuardedPeers {
    /// The first that the ban cuts off, and what it is.
    pub fn cut_by(&self, ban: &Ban, policy: &Policy) -> Option<(&'static str, Prefix)> {
        let Covers::Rule(name) = &ban.covers else { return self.covered_by(ban.prefix, policy) };
        let covered = self.0.iter().filter(|peer| ban.prefix.covers(peer.remote.ip().into()));
        let cut = covered.filter(|peer| drop_rules::depends_on(peer, policy, name.as_str()));
        Self(cut.copied().collect()).covered_by(ban.prefix, policy)
    }
}

fn check_addresses(policy: &Policy, bans: &[Prefix]) -> Result<()> {
    if bans.is_empty() && policy.listings(Side::Deny).next().is_none() {
        return Ok(());
    }
    check_against(&GuardedPeers::find()?, policy, bans)
}

fn check_against(peers: &GuardedPeers, policy: &Policy, bans: &[Prefix]) -> Result<()> {
    let covered_by = |prefix| peers.covered_by(prefix, policy);
    let denied = policy
        .listings(Side::Deny)
        .find_map(|listing| covered_by(listing.prefix).map(|peer| (listing.to_string(), peer)));
    let banned = || {
        bans.iter().find_map(|ban| covered_by(*ban).map(|peer| (format!("the ban of {ban}"), peer)))
    };
    denied.or_else(banned).map_or(Ok(()), |(entry, peer)| Err(refusal(&entry, peer)))
}

fn refusal(entry: &str, (role, address): (&str, Prefix)) -> anyhow::Error {
    let remedy =
        format!("put {address} on the allow list, or add --force if you mean to cut it off");
    Problem::new(format!("{entry} covers the {role} {address}"), remedy).into()
}

/// Refuses a new policy that would cut off the host, by itself or by exposing it to a ban.
pub fn check_change(state: &State, policy: &Policy) -> Result<()> {
    check_addresses(policy, &held_back_bans(state)?)?;
    check_drop_rules(state, policy)
}

/// Refuses a new policy whose rules or their bans drop a guarded peer that those in force let through.
pub fn check_drop_rules(state: &State, policy: &Policy) -> Result<()> {
    drop_rules::check(policy, state.policy())?;
    check_narrow_bans(state, policy)
}

/// A rule that comes to take a guarded peer's packets brings its bans down on them.
fn check_narrow_bans(state: &State, policy: &Policy) -> Result<()> {
    let bans = state.bans()?;
    let earlier = state.policy();
    if drop_rules::differs_only_in_limits(policy, earlier) || !bans.has_narrow(Uptime::now())? {
        return Ok(());
    }
    let peers = GuardedPeers::find()?;
    let addresses = peers.0.iter().map(|peer| peer.remote.ip().into()).collect();
    for ban in bans.overlapping(&addresses, Uptime::now())? {
        if let Some(rule) = ban.covers.rule()
            && peers.cut_by(&ban, earlier).is_none()
            && let Some(peer) = peers.cut_by(&ban, policy)
        {
            let entry = format!("the ban of {} from the rule {rule}", ban.prefix);
            return Err(refusal(&entry, peer));
        }
    }
    Ok(())
}

/// A ban that no allow entry holds back is already in force, and was forced if it had to be.
pub fn held_back_bans(state: &State) -> Result<Vec<Prefix>> {
    let allowed = state.policy().listings(Side::Allow).map(|listing| listing.prefix).collect();
    let mut bans = state.bans()?.overlapping(&allowed, Uptime::now())?;
    // Those are judged by what their rules take.
    bans.retain(|ban| ban.covers.rule().is_none());
    Ok(bans.iter().map(|ban| ban.prefix).collect())
}
