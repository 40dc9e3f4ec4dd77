//! After the meters: notes what the sender was given or refused, and learns who is known.

use super::{floors::subnet_usage, hash_source, overruns, recognise, weight};
use crate::{
    layout::{
        key::LimitId,
        sharing::{CLASSES, FloodSample, Guard, Overrun, SAMPLES, SIGNATURES, line_of},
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
    // A line of known sources is another cache miss, so a steady source visits it only now and then.
    let source = Table(host).handle(work.charges[0].ticket);
    let passed = source.map_or(0, |source| source.passed().packets.get());
    if passed <= 4 || passed.is_multiple_of(8) {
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
    if work.sender.is_subnet_overrun && !is_known {
        for position in POSITIONS {
            if !work.has_bucket(position) {
                break;
            }
            let plan = host.plans().bucket_of(work.rule, position);
            if plan.guard == Guard::Subnet {
                let weight = weight(plan, work);
                add(subnet_usage(host, work.charge_at(position))?, weight, now);
                break;
            }
        }
    }
    Some(Progress::Continue)
}

#[inline(always)]
fn add(word: &Word, weight: u64, now: u64) {
    word.set(Usage(word.get()).plus(weight, now).0);
}

#[inline(always)]
pub(in crate::pipeline) fn learn(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (total, now) = (&overruns(host, work)?.total, work.now);
    let probation = if !work.sender.is_total_overrun {
        // A candidate from before the last overrun may have been its first packets.
        let longest = now.saturating_sub(total.last_at.get());
        work.sender.is_calm.then_some(Probation { length: CALM_PROBATION, longest })
    } else {
        let longest = now.saturating_sub(total.steady_since.get());
        let is_steady = longest > SECOND && now < total.last_at.get() + SECOND;
        (is_steady && work.sender.standing != Standing::Known && is_unlike_the_flood(host, work))
            .then_some(Probation { length: FLOOD_PROBATION, longest })
    };
    if let Some(probation) = probation {
        let hash = hash_source(host, work);
        let line = host.known_line(line_of(hash))?;
        if known::learn(line, hash, work.packet.origin.ttl, probation, now) {
            known::summarise(line, host.source_filter(line_of(hash))?);
        }
    }
    Some(Progress::Continue)
}

/// It has come back, and either asks for less than the flood gets, or slows down when it loses
/// packets, as TCP does.
#[inline(always)]
fn is_unlike_the_flood(host: &impl Host, work: &Work) -> bool {
    let mostly_passes = || {
        Table(host).handle(work.charges[0].ticket).is_some_and(|source| {
            source.passed().packets.get() >= 4 * source.dropped().packets.get()
        })
    };
    match work.sender.class {
        ..recent::STAYING => false,
        recent::BUSY.. => mostly_passes(),
        _ => work.sender.has_room,
    }
}

/// After the meters have refused a packet.
#[inline(always)]
pub(in crate::pipeline) fn note_refusal(host: &impl Host, work: &mut Work) -> Option<Progress> {
    if work.sender.standing == Standing::Unchecked {
        recognise(host, work)?;
    }
    let (overruns, limit_id) = (overruns(host, work)?, work.sender.refused_by);
    let overrun = match host.plans().bucket(limit_id).guard {
        Guard::Total => &overruns.total,
        Guard::Subnet => &overruns.subnet,
        Guard::None | Guard::Source => return Some(Progress::Continue),
    };
    // The packet that starts an overrun has not been screened.
    let was_screened = work.sender.is_contested();
    work.sender.now = host.coarse_now();
    note_overrun(overrun, limit_id, work.sender.now);
    if was_screened {
        count_refusal(host, work, host.plans().rule(work.rule).row);
    }
    // Every packet that a known source loses is counted, and the next may well have its turn.
    work.may_cache &= work.sender.standing != Standing::Known;
    Some(Progress::Continue)
}

/// Writes at most once in a tick, so that the line stays in every CPU's cache.
#[inline(always)]
pub(super) fn note_overrun(overrun: &Overrun, limit_id: LimitId, now: u64) {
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
    overrun.limit_id.set(limit_id.into());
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
        size: origin.size,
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
