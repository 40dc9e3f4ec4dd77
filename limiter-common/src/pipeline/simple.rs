//! A short way through the meter stage, for what most packets meet: one token bucket that drops, a
//! source at home in the table, and no other CPU in the way.

use super::{Host, Progress, Work, commit};
use crate::{meter::bucket::charged, parse::marking::Marks, table::Table};

/// Gives `None`, having charged nothing, if the packet needs the general way.
#[inline(always)]
pub(super) fn attempt(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (rule, origin) = (host.plans().rule(work.rule), &work.packet.origin);
    if !rule.is_simple {
        return None;
    }
    let key = rule.keyings.of(origin.family, origin.source).key_with_hash(origin.source, work.hash);
    let handle = Table(host).find_at_home(&key)?;
    let (now, plan, size) = (host.now(), host.plans().bucket(key.limit_id()), origin.size);
    let (empty_at, issued) = (handle.ticket.empty_at(), plan.clock.read(now));
    let (balance, cost) = (plan.bucket.balance(empty_at, issued), plan.bucket.cost(size));
    if balance < plan.bucket.needs(cost) {
        work.charges[0].ticket = handle.ticket;
        return Some(work.refuse(plan, balance <= plan.cache_up_to));
    }
    if !handle.replace(charged(balance, issued, cost)) {
        return None;
    }
    handle.passed().add(1, size.into());
    commit::report_if_busy(host, plan, &handle, plan.usage(handle.passed(), 1, size));
    (work.reason, work.marks) = (rule.pass_reason, Marks::default());
    Some(Progress::Continue)
}
