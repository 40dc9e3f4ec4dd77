//! After the meters: notes what the sender was given or refused, and learns who is known.

use super::{
    floors::{subnet_place, subnet_usage},
    hash_source, overruns, recognise_once, weight,
};
use crate::{
    layout::{
        key::LimitId,
        plan::BucketPlan,
        sharing::{CLASSES, FloodSample, Guard, Overrun, SAMPLES, SIGNATURES, line_of},
        slot::LIMIT_PLACES,
        word::Word,
    },
    opaque::bounded,
    pipeline::{Host, Progress, Work, steps, work::POSITIONS},
    sharing::{
        known::{self, Entry, Probation, Standing},
        recent,
        usage::Usage,
    },
    table::Table,
};

const SECOND: u64 = 1_000_000_000;

/// Longer than a flood takes to drain the top quarter of a bucket.
const CALM_PROBATION: u64 = 3 * SECOND / 4;

/// Longer than the pulses of a flood that tries to pass for clients.
const FLOOD_PROBATION: u64 = 8 * SECOND;

/// One refusal in so many is kept, to say what the flood looks like.
const SAMPLE_EVERY: u64 = 16;

/// After a packet has passed.
#[inline(always)]
pub(in crate::pipeline) fn after_admission(host: &impl Host, work: &mut Work) {
    if work.sender.is_contested() {
        host.call::<steps::AddUsage>(work);
    }
    // A line of known sources is another cache miss, so a busy source visits it only now and then.
    let (charge, plan) = (&work.charges[0], host.plans().bucket_of(work.rule, 0));
    let source = Table(host).handle(charge.ticket);
    let passed = source.map_or(0, |source| source.passed().packets.get());
    let overflow =
        charge.issued.wrapping_sub(charge.ticket.empty_at()).saturating_sub(plan.bucket.capacity);
    if passed <= 4
        || passed % 8 < work.packet.origin.segments.into()
        || overflow > plan.floors.pause
    {
        host.call::<steps::Learn>(work);
    }
}

#[inline(always)]
pub(in crate::pipeline) fn add_usage(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (overruns, now) = (overruns(host, work)?, work.sender.now);
    let counts = &host.flood_log()?.rules[usize::from(host.plans().rule(work.rule).row)];
    let is_known = work.sender.standing == Standing::Known;
    if is_known { &counts.known_passed } else { &counts.others_passed }.bump(1);

    if work.sender.is_total_overrun {
        let weight = weight(host.plans().bucket(overruns.total.limit_id.get() as LimitId), work);
        let sender = &work.sender;
        if is_known {
            let word = &host.known_line(line_of(sender.hash))?.0[bounded::<8>(sender.place)];
            let entry = Entry(word.get());
            word.set(entry.with_usage(entry.usage().plus(weight, now)).0);
        } else {
            let of_class = &host.sharing()?.signatures[bounded::<CLASSES>(sender.class)];
            add(&of_class[bounded::<SIGNATURES>(sender.signature)], weight, now);
            add(&overruns.classes[bounded::<CLASSES>(sender.class)], weight, now);
        }
    }
    for position in POSITIONS {
        if !work.has_bucket(position) {
            break;
        }
        work.position = position;
        host.call::<steps::NoteAdmission>(work);
    }
    Some(Progress::Continue)
}

/// For one bucket of a packet that has passed.
#[inline(always)]
pub(in crate::pipeline) fn note_admission(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let plan = work.plan(host);
    if plan.guard == Guard::Subnet && work.sender.standing != Standing::Known {
        let (weight, now) = (weight(plan, work), work.sender.now);
        add(subnet_usage(host, work.charge())?, weight, now);
    }
    let held_back = held_back(host, work, plan)?;
    if work.charge().balance >= plan.bucket.capacity as i64 && held_back.get() != 0 {
        held_back.set(0);
    }
    Some(Progress::Continue)
}

/// Nothing, unless the bucket in hand is shared fairly.
#[inline(always)]
fn held_back<'a>(host: &'a impl Host, work: &mut Work, plan: &BucketPlan) -> Option<&'a Word> {
    match plan.guard {
        Guard::Total => Some(&host.sharing()?.held_back[usize::from(plan.limit_id) % LIMIT_PLACES]),
        Guard::Subnet => Some(&host.sharing()?.held_back_in_subnets[subnet_place(work.charge())]),
        Guard::None | Guard::Source => None,
    }
}

/// Whether a plain bucket would have refused this packet too. If refusals by floors counted as well,
/// bursts that fit the capacity would keep an overrun going for ever.
#[inline(always)]
pub(super) fn is_out_of_tokens(
    held_back: &Word,
    plan: &BucketPlan,
    balance: i64,
    needs: i64,
) -> bool {
    let held = held_back.get().min(plan.bucket.capacity) as i64;
    if balance - held >= needs {
        held_back.set((held + needs) as u64);
    }
    balance - held < needs
}

#[inline(always)]
fn add(word: &Word, weight: u64, now: u64) {
    word.set(Usage(word.get()).plus(weight, now).0);
}

#[inline(always)]
pub(in crate::pipeline) fn learn(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (total, now) = (&overruns(host, work)?.total, work.now);
    // All rules share the known sources, so a flood at one of them ends the calm of all.
    let calm_for = now.saturating_sub(host.sharing()?.last_overrun_at.get());
    let probation = if now >= total.last_at.get() + SECOND || total.last_at.get() == 0 {
        // A candidate from before the last overrun may have been among its first packets.
        work.sender.is_calm.then_some(Probation { length: CALM_PROBATION, longest: calm_for })
    } else {
        let longest = now.saturating_sub(total.steady_since.get());
        let is_new = longest > SECOND && work.sender.standing != Standing::Known;
        (is_new && is_unlike_the_flood(host, work, total.limit_id.get() as LimitId))
            .then_some(Probation { length: FLOOD_PROBATION, longest })
    };
    if let Some(probation) = probation.filter(|_| work.sender.may_learn) {
        let hash = hash_source(host, work);
        let line = host.known_line(line_of(hash))?;
        work.forecast.read_known_line = true;
        if known::learn(line, hash, work.packet.origin.ttl, probation, now) {
            known::summarise(line, host.source_filter(line_of(hash))?);
        }
    }
    Some(Progress::Continue)
}

/// It has come back, and asks for less than the flood gets, or slows down when it loses packets, or
/// is one of so few that it has been given much though known sources take nearly everything.
#[inline(always)]
fn is_unlike_the_flood(host: &impl Host, work: &Work, total: LimitId) -> bool {
    let (Some(source), sender) = (Table(host).handle(work.charges[0].ticket), &work.sender) else {
        return false;
    };
    let (plan, passed) = (host.plans().bucket(total), source.passed());
    let given = passed.packets.get().wrapping_mul(plan.bucket.cost_per_packet)
        | passed.bytes.get().wrapping_mul(plan.bucket.cost_per_byte);
    match sender.class {
        ..recent::STAYING => false,
        _ if sender.is_behind_known && given >= plan.floors.depth / 8 => true,
        recent::BUSY.. => passed.packets.get() >= 4 * source.dropped().packets.get(),
        _ => sender.has_room,
    }
}

/// After the meters have refused a packet.
#[inline(always)]
pub(in crate::pipeline) fn note_refusal(host: &impl Host, work: &mut Work) -> Option<Progress> {
    recognise_once(host, work)?;
    let (overruns, plan) = (overruns(host, work)?, host.plans().bucket(work.sender.refused_by));
    let held_back = held_back(host, work, plan)?;
    let overrun = if plan.guard == Guard::Total { &overruns.total } else { &overruns.subnet };
    let needs = plan.bucket.needs(plan.bucket.cost(work.packet.origin.size));
    let is_out = is_out_of_tokens(held_back, plan, work.charge().balance, needs);
    // The packet that starts an overrun has not been screened.
    if work.sender.is_contested() {
        count_refusal(host, work, host.plans().rule(work.rule).row);
    }
    if is_out {
        let now = host.coarse_now();
        note_overrun(host, overrun, plan, now);
        let last_refusal = &host.sharing()?.last_refusal_in_subnets[subnet_place(work.charge())];
        if plan.guard == Guard::Subnet && last_refusal.get() != now.max(1) {
            last_refusal.set(now.max(1));
        }
    }
    // Every packet that a known source loses is counted, and the next may well have its turn.
    work.may_cache &= is_out && work.sender.standing != Standing::Known;
    Some(Progress::Continue)
}

/// Writes at most once in a tick, so that the line stays in every CPU's cache.
#[inline(always)]
pub(super) fn note_overrun(host: &impl Host, overrun: &Overrun, plan: &BucketPlan, now: u64) {
    let last = overrun.last_at.get();
    if now < last + (1 << 20) && last != 0 {
        return;
    }
    core::hint::cold_path();
    if !overrun.is_on(now) {
        overrun.began_at.set(now);
    }
    if last == 0 || now > last + SECOND {
        overrun.steady_since.set(now);
    }
    if plan.guard == Guard::Total
        && let Some(sharing) = host.sharing()
    {
        sharing.last_overrun_at.set(now);
    }
    overrun.limit_id.set(plan.limit_id.into());
    overrun.last_at.set(now.max(1));
}

#[inline(always)]
pub(super) fn count_refusal(host: &impl Host, work: &Work, row: u8) -> Option<()> {
    let (log, sender) = (host.flood_log()?, &work.sender);
    let counts = &log.rules[usize::from(row)];
    if sender.standing == Standing::Known {
        counts.known_refused.bump(1);
        return Some(());
    }
    let refused = counts.others_refused.get();
    counts.others_refused.set(refused + 1);
    if !refused.is_multiple_of(SAMPLE_EVERY) {
        return Some(());
    }
    core::hint::cold_path();
    let (origin, flow) = (&work.packet.origin, &work.packet.flow);
    let [protocol, source_port, port, tcp_flags] =
        [flow.protocol, flow.source_port, flow.port, flow.tcp_flags]
            .map(|its| its.get().unwrap_or(0));
    let sample = FloodSample {
        time: sender.now,
        size: flow.length,
        source_port: source_port as u16,
        port: port as u16,
        tcp_flags: tcp_flags as u8,
        protocol: protocol as u8,
        ttl: origin.ttl,
        is_ipv6: origin.is_ipv6().into(),
        row,
        class: sender.class as u8,
        is_impostor: (sender.standing == Standing::Impostor).into(),
        padding: 0,
    };
    let (written, words) = (log.written.get(), bytemuck::cast::<_, [u64; 3]>(sample));
    log.written.set(written + 1);
    log.samples[written as usize % SAMPLES]
        .iter()
        .zip(words)
        .for_each(|(word, bits)| word.set(bits));
    Some(())
}
