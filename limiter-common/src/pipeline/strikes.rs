//! Bans a source that keeps exceeding its own limit.

use super::{Host, Progress, Work};
use crate::{
    classify,
    layout::{
        bans::{AutomaticBan, Offender, Strikes},
        key::Family,
        plan::{BanPlan, DENIED_RULE},
    },
    table::Table,
};

#[inline(always)]
pub(super) fn strike(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (rule, origin) = (host.plans().rule(work.rule), &work.packet.origin);
    // A DHCP client has no address to ban.
    if rule.ban.after == 0 || origin.family == Family::Mac || is_mostly_blameless(host, work) {
        return Some(Progress::Continue);
    }
    // That rule is always there, and keyed by source.
    let keying = host.plans().rule(DENIED_RULE).keyings.of(origin.family, origin.source);
    let offender =
        Offender::new(keying.key_with_hash(origin.source, work.hash).address, keying.shape());
    let (now, trial) = (host.coarse_now(), host.settings().bans.trial);
    if host
        .with_strikes(&offender.against(rule.row, trial), |strikes| add(strikes, &rule.ban, now))?
    {
        let until = now + rule.ban.duration;
        host.impose(&offender, AutomaticBan { until, row: rule.row.into(), trial });
        // Afterwards, so that whoever rebuilds the filter either finds the ban or keeps its mark.
        classify::mark_banned(host, host.control()?, &offender);
    }
    Some(Progress::Continue)
}

/// A flood in a source's name that tries every TTL also hits the right one.
#[inline(always)]
fn is_mostly_blameless(host: &impl Host, work: &Work) -> bool {
    let table = Table(host);
    let source = table.handle(work.charges[0].ticket);
    source.is_some_and(|its| 2 * table.blameless_drops(&its) > its.dropped().packets.get())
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
