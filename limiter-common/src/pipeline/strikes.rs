//! Bans a source that keeps exceeding its own limit.

use crate::{
    classify,
    host::Host,
    layout::{
        bans::{AutomaticBan, BannedTtl, Offender, Strikes},
        key::Family,
        plan::{BanPlan, DENIED_RULE, RulePlan},
    },
    parse::Origin,
    step::{apply, step},
    table::Table,
};

/// For a packet that its source's own limit has refused. `slot` is that source's.
///
/// An impostor has a known source's address and another TTL, so only that TTL is banned.
#[apply(step)]
#[needs(bans.has_automatic())]
pub(super) fn strike(
    host: &impl Host,
    origin: &Origin,
    rule: &RulePlan,
    slot: u32,
    is_impostor: bool,
) -> Option<()> {
    // A DHCP client has no address to ban.
    if rule.ban.after == 0 || origin.family == Family::Mac {
        return None;
    }
    if !is_impostor && is_mostly_blameless(host, slot) {
        return None;
    }
    let ttl = if is_impostor { BannedTtl::only(origin.ttl) } else { BannedTtl::ANY };
    // That rule is always there, and keyed by source.
    let keying = host.plans().rule(DENIED_RULE).keyings.of(origin.family, origin.source);
    let offender = Offender::new(keying.prefix_of(origin.source), keying.shape());
    let now = host.coarse_now();
    let trial = host.settings().bans.trial;
    let against_rule = offender.against(rule.row, ttl, trial);
    if host.with_strikes(&against_rule, |strikes| add(strikes, &rule.ban, now))? {
        let until = now + rule.ban.duration;
        let ban = AutomaticBan { until, row: rule.row.into(), ttl, trial };
        host.impose(&offender.within(rule.ban.scope), ban);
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
