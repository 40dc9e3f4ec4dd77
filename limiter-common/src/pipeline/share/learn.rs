//! After a packet has passed: learns who is known.

use super::{
    floors::Headroom,
    sender::{Sender, hash_of, overruns},
};
use crate::{
    host::Host,
    layout::{
        key::{KeyHash, LimitId},
        plan::{BucketPlan, RulePlan},
        sharing::{Overruns, line_of},
    },
    parse::Origin,
    sharing::{
        known::{self, Probation, Standing},
        recent,
    },
    step::{apply, step},
    table::Table,
};

const SECOND: u64 = 1_000_000_000;

/// Longer than a flood takes to drain the top quarter of a bucket.
const CALM_PROBATION: u64 = 3 * SECOND / 4;

/// Longer than the pulses of a flood that tries to pass for clients.
const FLOOD_PROBATION: u64 = 8 * SECOND;

#[repr(C)]
pub struct Admission {
    pub now: u64,
    /// The slot that counts for the packet's source.
    pub source: u32,
    pub headroom: Headroom,
}

/// A line of known sources is another cache miss, so a busy source visits it only now and then.
///
/// `first` is the rule's first bucket, whose slot has counted `passed` packets. `accrued` is what that
/// bucket would have held with no capacity to stop it.
#[inline(always)]
pub fn is_due(origin: &Origin, first: &BucketPlan, passed: u64, accrued: u64) -> bool {
    let overflow = accrued.saturating_sub(first.bucket.capacity);
    let is_very_busy = (1..first.floors.pause / 256).contains(&overflow);
    let every = if is_very_busy { 128 } else { 8 };
    passed <= 4 || passed & (every - 1) < origin.segments.into() || overflow > first.floors.pause
}

#[inline(always)]
pub fn learn(
    host: &impl Host,
    origin: &Origin,
    rule: &RulePlan,
    sender: &Sender,
    admission: &Admission,
) {
    let Admission { now, headroom, .. } = *admission;
    let is_recent = |overruns: &Overruns| now < overruns.total.last_at.get() + SECOND;
    if headroom.is_suspect {
        return;
    }
    if sender.is_total_overrun && overruns(host, rule).is_some_and(is_recent) {
        in_flood(host, origin, rule, sender, admission);
    } else if !headroom.is_busy {
        in_calm(host, hash_of(host, origin), origin.ttl.into(), now);
    }
}

/// For a packet that has left every shared bucket nearly full.
#[apply(step)]
#[needs(has_known_sources)]
pub fn in_calm(host: &impl Host, source: KeyHash, ttl: u32, now: u64) -> Option<()> {
    // All rules share the known sources, so a flood at one of them ends the calm of all. And a
    // candidate from before the last overrun may have been among its first packets.
    let longest = now.saturating_sub(host.sharing()?.last_overrun_at.get());
    note(host, source, ttl as u8, Probation { length: CALM_PROBATION, longest }, now)
}

#[apply(step)]
#[needs(has_known_sources)]
fn in_flood(
    host: &impl Host,
    origin: &Origin,
    rule: &RulePlan,
    sender: &Sender,
    admission: &Admission,
) -> Option<()> {
    let total = &overruns(host, rule)?.total;
    let longest = admission.now.saturating_sub(total.steady_since.get());
    let is_new = longest > SECOND && sender.standing != Standing::Known;
    let total = host.plans().bucket(total.limit_id.get() as LimitId);
    (is_new && is_unlike_the_flood(host, total, sender, admission)).then_some(())?;
    let probation = Probation { length: FLOOD_PROBATION, longest };
    note(host, sender.hash, origin.ttl, probation, admission.now)
}

#[inline(always)]
fn note(host: &impl Host, source: KeyHash, ttl: u8, probation: Probation, now: u64) -> Option<()> {
    let line = host.known_line(line_of(source))?;
    if known::learn(line, source, ttl, probation, now) {
        known::summarise(line, host.source_filter(line_of(source))?);
    }
    Some(())
}

/// It has come back, and asks for less than the flood gets, or slows down when it loses packets, or
/// is one of so few that it has been given much though known sources take nearly everything.
#[apply(step)]
#[needs(has_known_sources)]
fn is_unlike_the_flood(
    host: &impl Host,
    total: &BucketPlan,
    sender: &Sender,
    admission: &Admission,
) -> bool {
    let Some(passed) = Table(host).passed(admission.source) else { return false };
    let given = passed.packets.get().wrapping_mul(total.bucket.cost_per_packet)
        | passed.bytes.get().wrapping_mul(total.bucket.cost_per_byte);
    match sender.class {
        ..recent::STAYING => false,
        _ if admission.headroom.is_behind_known && given >= total.floors.depth / 8 => true,
        recent::BUSY.. => passed.packets.get() >= 4 * Table(host).drops(admission.source),
        _ => !admission.headroom.is_tight,
    }
}
