//! Looks for a ban that covers a packet.
//!
//! Bans change while a program runs, so they live in a trie and an LRU hash, behind a bitmap. They
//! are looked up once the rule is known, under three *scopes*: everything, that rule, and all
//! rules. A rule's scope is a digest of its name.
//!
//! The bitmap is ignored while the trie is being changed, after a command was killed half-way, and
//! under a policy that bans IPv4 sources wider than a /18.

use bytemuck::NoUninit;

use super::drop_cache::{self, ALL_FLOWS};
use crate::{
    classify,
    host::Host,
    layout::{
        bans::BanScope,
        plan::{BANNED_RULE, CONTROL_RULE},
    },
    parse::{Origin, Packet, upkeep::is_upkeep},
    step::{apply, scalars, step},
};

/// Stands for the rule of a packet that no narrow ban drops.
const SPARED: u32 = CONTROL_RULE;

/// How many packets are banned along with one.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
pub(super) enum Reach {
    None = 0,
    /// The address is banned, and others that are counted with it may not be.
    Address,
    /// Those of its source that have its rule and its TTL, and that narrow bans do not spare.
    Alike,
    Source,
}
scalars!(Reach);

/// What the drop cache knows packets by that are [`Reach::Alike`].
#[inline(always)]
pub(super) fn tag(rule: u32, ttl: u8) -> u32 {
    1 << 16 | rule << 8 | u32::from(ttl)
}

/// `rule` is the place of the plan that the packet would otherwise go to.
#[inline(always)]
pub(super) fn reach(host: &impl Host, packet: &mut Packet, rule: u32) -> Reach {
    let settings = host.settings();
    let may_be_banned =
        |control| classify::may_be_banned(host, &settings.bans, control, &packet.origin);
    match host.control().is_none_or(may_be_banned) || packet.origin.untranslated().is_some() {
        true => of_suspect(host, packet, rule),
        false => Reach::None,
    }
}

#[apply(step)]
#[needs(bans.has_any())]
fn of_suspect(host: &impl Host, packet: &mut Packet, rule: u32) -> Reach {
    let is_spared = packet.is_reply || (host.settings().reads_flows && is_upkeep(packet));
    let rule = if is_spared { SPARED } else { rule };
    let origin = &packet.origin;
    let reach = match look_up(host, origin, rule) {
        // A source behind NAT64 can be banned by either of its addresses.
        Reach::None => origin.untranslated().map_or(Reach::None, |ipv6| look_up(host, &ipv6, rule)),
        reach => reach,
    };
    packet.ban_tag = if reach == Reach::Alike { tag(rule, origin.ttl) } else { ALL_FLOWS };
    reach
}

#[apply(step)]
#[needs(bans.has_any())]
fn look_up(host: &impl Host, origin: &Origin, rule: u32) -> Reach {
    match drop_cache::tag_of_ban(host, origin) {
        Some(ALL_FLOWS) => return Reach::Source,
        Some(cached) if cached == tag(rule, origin.ttl) => return Reach::Alike,
        _ => {}
    }
    let whole = within(host, origin, BanScope::EVERYTHING);
    if whole != Reach::None || rule == SPARED {
        return whole;
    }
    let scope = host.plans().rule(rule).scope;
    let mut narrow = Reach::None;
    if scope != BanScope::EVERYTHING {
        narrow = within(host, origin, scope);
    }
    if narrow == Reach::None {
        narrow = within(host, origin, BanScope::ALL_RULES);
    }
    if narrow == Reach::Source { Reach::Alike } else { narrow }
}

#[apply(step)]
#[needs(bans.has_any())]
fn within(host: &impl Host, origin: &Origin, scope: BanScope) -> Reach {
    let now = || host.coarse_now();
    let Some(length) = classify::ban_length(host, &host.settings().bans, origin, scope, now) else {
        return Reach::None;
    };
    let keying = host.plans().rule(BANNED_RULE).keyings.of(origin.family, origin.source);
    match length <= keying.shape().split().1.into() && origin.source.behind_nat64().is_none() {
        true => Reach::Source,
        false => Reach::Address,
    }
}
