//! Looks for a source's ban, and bans one that keeps exceeding its own limit.

use bytemuck::NoUninit;

use super::drop_cache;
use crate::{
    classify,
    host::Host,
    layout::{
        bans::{AutomaticBan, Offender, Strikes},
        key::Family,
        plan::{BANNED_RULE, BanPlan, DENIED_RULE, RulePlan},
    },
    parse::Origin,
    step::{apply, scalars, step},
    table::Table,
};

#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq, NoUninit)]
pub(super) enum Cover {
    None = 0,
    /// The address is banned, and others that are counted with it may not be.
    Address,
    Source,
}
scalars!(Cover);

#[inline(always)]
pub(super) fn cover(host: &impl Host, origin: &Origin) -> Cover {
    let bans = &host.settings().bans;
    match host.control().is_none_or(|control| classify::may_be_banned(host, bans, control, origin))
    {
        true => look_up(host, origin),
        false => Cover::None,
    }
}

#[apply(step)]
#[needs(bans.has_any())]
pub(super) fn look_up(host: &impl Host, origin: &Origin) -> Cover {
    if drop_cache::holds_as_banned(host, origin) {
        return Cover::Source;
    }
    let bans = &host.settings().bans;
    let now = || host.coarse_now();
    let Some(length) = classify::ban_length(host, bans, origin, now) else {
        return Cover::None;
    };
    let keying = host.plans().rule(BANNED_RULE).keyings.of(origin.family, origin.source);
    match length <= keying.shape().split().1.into() && origin.source.behind_nat64().is_none() {
        true => Cover::Source,
        false => Cover::Address,
    }
}

/// For a packet that its source's own limit has refused. `slot` is that source's.
#[apply(step)]
#[needs(bans.has_automatic())]
pub(super) fn strike(host: &impl Host, origin: &Origin, rule: &RulePlan, slot: u32) -> Option<()> {
    // A DHCP client has no address to ban.
    if rule.ban.after == 0 || origin.family == Family::Mac || is_mostly_blameless(host, slot) {
        return None;
    }
    // That rule is always there, and keyed by source.
    let keying = host.plans().rule(DENIED_RULE).keyings.of(origin.family, origin.source);
    let offender = Offender::new(keying.prefix_of(origin.source), keying.shape());
    let now = host.coarse_now();
    let trial = host.settings().bans.trial;
    let against_rule = offender.against(rule.row, trial);
    if host.with_strikes(&against_rule, |strikes| add(strikes, &rule.ban, now))? {
        let until = now + rule.ban.duration;
        host.impose(&offender, AutomaticBan { until, row: rule.row.into(), trial });
        // Afterwards, so that whoever rebuilds the filter either finds the ban or keeps its mark.
        classify::mark_banned(host, host.control()?, &offender);
    }
    Some(())
}

/// A flood in a source's name that tries every TTL also hits the right one.
#[inline(always)]
fn is_mostly_blameless(host: &impl Host, slot: u32) -> bool {
    2 * Table(host).blameless_drops(slot) > Table(host).drops(slot)
}

/// Gives whether that was one too many.
#[inline(always)]
fn add(strikes: &Strikes, ban: &BanPlan, now: u64) -> bool {
    if now >= strikes.window_ends.get() {
        strikes.count.set(0);
        strikes.window_ends.set(now + ban.within);
    }
    strikes.count.add(1);
    let is_out = strikes.count.get() >= ban.after;
    if is_out {
        strikes.window_ends.set(0);
    }
    is_out
}
