//! After a packet has passed: learns who is known.

use bytemuck::NoUninit;

use super::{
    floors::Headroom,
    sender::{Sender, hash_of, is_of_the_crowd, overruns},
};
use crate::{
    host::Host,
    layout::{
        key::{KeyHash, LimitId},
        plan::{BucketPlan, RulePlan},
        sharing::Overruns,
    },
    opaque::bounded,
    parse::Origin,
    sharing::{
        history::{History, LONG_SILENCE},
        known::{self, Entry, Standing},
        recent,
        usage::Usage,
    },
    step::{apply, scalars, step},
    table::Table,
};

const SECOND: u64 = 1_000_000_000;

/// Longer than a flood takes to drain the top quarter of a bucket.
const CALM_PROBATION: u64 = 3 * SECOND / 4;

/// Longer than the pulses of a flood that tries to pass for clients.
const FLOOD_PROBATION: u64 = 8 * SECOND;

/// A source's first so many packets each visit its entry.
const FIRST_PACKETS: u64 = 4;

#[repr(C)]
pub struct Admission {
    pub now: u64,
    pub visit: Visit,
    /// The slot that counts for the packet's source.
    pub source: u32,
    pub headroom: Headroom,
}

/// What a packet brings to its source's entry.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct Visit {
    /// How many it stands for, and their size.
    packets: u16,
    size: u16,
    ttl: u8,
    /// It is one of its source's first packets, and the one before came a probation ago.
    has_returned: bool,
    padding: [u8; 2],
}
scalars!(Visit);

impl Visit {
    /// A line of known sources is another cache miss, so a busy source visits it only now and then,
    /// and one that may never come back does not at all.
    ///
    /// `first` is the rule's first bucket, whose slot has counted `passed` packets, or none if there
    /// is no slot. `accrued` is what that bucket would have held with no capacity to stop it.
    #[inline(always)]
    pub fn if_due(origin: &Origin, first: &BucketPlan, passed: u64, accrued: u64) -> Option<Self> {
        let floors = &first.floors;
        let overflow = accrued.saturating_sub(first.bucket.capacity);
        let every = if (1..floors.pause / 256).contains(&overflow) { 128 } else { 8 };
        let segments = u64::from(origin.segments);
        let is_counting = passed & (every - 1) < segments;
        let follows_pause = overflow > floors.pause;
        (passed <= FIRST_PACKETS || is_counting || follows_pause).then_some(())?;
        (passed != 1 || floors.is_slow != 0).then_some(())?;
        let follows_skipped = passed == 2 && segments == 1 && floors.is_slow == 0;
        let packets = match passed {
            _ if follows_skipped => 2,
            ..=FIRST_PACKETS => segments,
            _ if follows_pause => segments,
            _ => every.max(segments).min(passed),
        };
        let is_early = passed > segments && passed <= FIRST_PACKETS;
        let has_returned = is_early && overflow >= floors.pause + floors.pause / 2;
        Some(Self { packets: packets as u16, has_returned, ..Self::of(origin) })
    }

    #[inline(always)]
    fn of(origin: &Origin) -> Self {
        let size = origin.size.checked_div(origin.segments).unwrap_or(0) as u16;
        let packets = origin.segments as u16;
        Self { packets, size, ttl: origin.ttl, has_returned: false, padding: [0; 2] }
    }
}

#[inline(always)]
pub fn matters(host: &impl Host, rule: &RulePlan) -> bool {
    host.settings().learns && rule.learns
}

/// For a packet that has passed a rule with no limit.
#[inline(always)]
pub fn without_limit(host: &impl Host, origin: &Origin, rule: &RulePlan) {
    if matters(host, rule) {
        in_calm(host, hash_of(host, origin), Visit::of(origin), host.coarse_now());
    }
}

#[inline(always)]
pub fn learn(
    host: &impl Host,
    origin: &Origin,
    rule: &RulePlan,
    sender: &Sender,
    admission: &Admission,
) {
    let Admission { now, headroom, visit, .. } = *admission;
    let is_recent = |overruns: &Overruns| now < overruns.total.last_at.get() + SECOND;
    if headroom.is_suspect {
        return;
    }
    if sender.is_total_overrun && overruns(host, rule).is_some_and(is_recent) {
        in_flood(host, origin, rule, sender, admission);
    } else if !headroom.is_busy {
        in_calm(host, hash_of(host, origin), visit, now);
    }
}

/// For a packet that has left every shared bucket of its rule nearly full.
#[inline(always)]
pub fn in_calm(host: &impl Host, source: KeyHash, visit: Visit, now: u64) -> Option<()> {
    let first_seen =
        if visit.has_returned { now.saturating_sub(CALM_PROBATION + (1 << 10)) } else { now };
    let place = enter(host, source, visit.ttl.into(), first_seen)?;
    meet(host, host.settings().line_of(source), place, visit, now)
}

#[apply(step)]
#[needs(learns)]
fn meet(host: &impl Host, line: u32, place: u32, visit: Visit, now: u64) -> Option<()> {
    let place = bounded::<8>(place);
    let word = &host.known_line(line)?.0[place];
    let stored = &host.known_histories(line)?.0[place];
    let entry = Entry(word.get());
    let mut history = History(stored.get());
    // What a client sends during a surge is not its usual rate, and a bot's would be the flood's.
    let is_surge = host.survey()?.crowd.since(now).is_some();
    let is_counted = !is_surge || !entry.is_known() || is_of_the_crowd(host, history, now);
    if is_counted && is_surge {
        history = history.of_a_surge();
    } else if is_counted && history.is_of_a_surge() {
        history = History::new(now);
    }
    if is_counted {
        history = history.plus(visit.packets.into(), visit.size.into());
    }
    let idle = entry.usage().idle_for(now);
    if idle >= CALM_PROBATION {
        if is_counted || idle >= LONG_SILENCE {
            history = history.after(idle, now);
        }
        if !entry.is_known() {
            history = history.known_since(now);
        }
        word.set(entry.with_usage(Usage::none_at(now)).made_known().0);
        // A known source goes this way too, which mends the filter if a race has cost it its bits.
        summarise(host, line);
    }
    stored.set(history.0);
    Some(())
}

/// The place of the source's entry, which is made as a candidate's if there was none.
#[apply(step)]
#[needs(learns)]
fn enter(host: &impl Host, source: KeyHash, ttl: u32, first_seen: u64) -> Option<u32> {
    let index = host.settings().line_of(source);
    let line = host.known_line(index)?;
    let place = known::place_for(line, source, ttl as u8, first_seen)?;
    let word = &line.0[bounded::<8>(place)];
    let entry = Entry(word.get());
    if !entry.is_for(source, ttl as u8) {
        word.set(Entry::candidate(source, ttl as u8, first_seen).0);
        host.known_histories(index)?.0[bounded::<8>(place)].set(History::new(first_seen).0);
        if entry.is_known() {
            summarise(host, index);
        }
    }
    Some(place)
}

#[apply(step)]
#[needs(learns)]
fn summarise(host: &impl Host, line: u32) -> Option<()> {
    known::summarise(host.known_line(line)?, host.known_filter(line)?);
    Some(())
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
    let now = admission.now;
    let place = bounded::<8>(enter(host, sender.hash, origin.ttl.into(), now)?);
    let line = host.settings().line_of(sender.hash);
    let word = &host.known_line(line)?.0[place];
    let entry = Entry(word.get());
    let idle = entry.usage().idle_for(now);
    (idle >= FLOOD_PROBATION).then_some(())?;
    let seen = entry.with_usage(Usage::none_at(now));
    // A sighting from before the overrun may have been of its first packets.
    if idle > longest {
        word.set(seen.0);
        return None;
    }
    // It has shown that it is not of the crowd.
    let since = host.survey()?.crowd.since(now).map_or(now, |since| since.saturating_sub(SECOND));
    host.known_histories(line)?.0[place].set(History::new(since).0);
    word.set(seen.made_known().0);
    summarise(host, line)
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
