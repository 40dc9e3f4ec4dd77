//! After the meters: notes what the sender was given or refused, and which limits are overrun.

use super::sender::{Reading, Sender, overruns, subnet_place};
use crate::{
    host::Host,
    layout::{
        key::LimitId,
        plan::{BucketPlan, RulePlan},
        sharing::{CLASSES, Guard, Overrun, SIGNATURES, Sharing},
        slot::LIMIT_PLACES,
        word::Word,
    },
    opaque::bounded,
    parse::{Origin, Packet},
    sharing::{
        history::{History, LONG_SILENCE},
        known::{Entry, Standing},
        usage::{BYTES_IN_A_UNIT, Usage},
    },
    step::{apply, step},
};

const SECOND: u64 = 1_000_000_000;

/// For a packet that has passed a contested rule.
#[apply(step)]
#[needs(has_known_sources)]
pub fn admission(
    host: &impl Host,
    origin: &Origin,
    rule: &RulePlan,
    sender: &Sender,
) -> Option<()> {
    let counts = &host.flood_log()?.rules[usize::from(rule.row)];
    let is_known = sender.standing == Standing::Known;
    if is_known { &counts.known_passed } else { &counts.others_passed }.bump(1);
    if !sender.is_total_overrun {
        return Some(());
    }
    let overruns = overruns(host, rule)?;
    let weight = weight(host.plans().bucket(overruns.total.limit_id.get() as LimitId), origin);
    if is_known {
        let line = host.settings().line_of(sender.hash);
        let place = bounded::<8>(sender.place);
        let word = &host.known_line(line)?.0[place];
        let entry = Entry(word.get());
        let idle = entry.usage().idle_for(sender.now);
        if idle >= LONG_SILENCE {
            host.known_histories(line)?.0[place]
                .set(History(sender.history).after(idle, sender.now).0);
        }
        word.set(entry.with_usage(entry.usage().plus(weight, sender.now)).0);
    } else {
        let class = bounded::<CLASSES>(sender.class);
        let signature = &host.sharing()?.signatures[class][bounded::<SIGNATURES>(sender.signature)];
        add_usage(host, signature, weight, sender.now);
        add_usage(host, &overruns.classes[class], weight, sender.now);
    }
    Some(())
}

/// For each of that packet's buckets.
#[apply(step)]
#[needs(has_known_sources)]
pub fn admission_at(
    host: &impl Host,
    origin: &Origin,
    sender: &Sender,
    reading: &Reading,
) -> Option<()> {
    let plan = host.plans().bucket(reading.limit_id);
    let sharing = host.sharing()?;
    if plan.guard == Guard::Subnet && sender.standing != Standing::Known {
        let usage = &sharing.subnets[subnet_place(reading.hash)];
        add_usage(host, usage, weight(plan, origin), sender.now);
    }
    let held_back = held_back(sharing, plan, reading)?;
    if reading.balance >= plan.bucket.capacity as i64 && held_back.get() != 0 {
        held_back.set(0);
    }
    Some(())
}

#[apply(step)]
#[needs(has_known_sources)]
fn add_usage(_host: &impl Host, usage: &Word, weight: u64, now: u64) {
    usage.set(Usage(usage.get()).plus(weight, now).0);
}

/// What the packet adds to a usage under this limit, in 64ths of a unit.
#[inline(always)]
fn weight(plan: &BucketPlan, origin: &Origin) -> u64 {
    match plan.bucket.cost_per_byte {
        0 => BYTES_IN_A_UNIT * u64::from(origin.segments),
        _ => origin.size.into(),
    }
}

/// For a packet that a bucket has refused. Gives whether the drop cache may refuse the next ones.
#[inline(always)]
pub fn refusal(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    sender: &Sender,
    reading: &Reading,
) -> bool {
    let plan = host.plans().bucket(reading.limit_id);
    let Some(sharing) = host.sharing() else { return false };
    let Some(held_back) = held_back(sharing, plan, reading) else { return true };
    let needs =
        plan.bucket.needs(plan.bucket.cost(packet.origin.size_on(&host.settings().framing)));
    let is_out = is_out_of_tokens(held_back, plan, reading.balance, needs);
    // The packet that starts an overrun has not been screened.
    if sender.is_contested() {
        count_refusal(host, rule, sender);
    }
    if !is_out {
        return false;
    }
    let overruns = &sharing.rules[usize::from(rule.row)];
    let now = if sender.is_contested() { sender.now } else { host.coarse_now() };
    if plan.guard == Guard::Total {
        note_overrun(host, &overruns.total, plan, now);
        // A known source has a floor of its own, and its next packet may well have its turn.
        return sender.standing != Standing::Known;
    }
    note_overrun(host, &overruns.subnet, plan, now);
    let last_refusal = &sharing.last_refusal_in_subnets[subnet_place(reading.hash)];
    if last_refusal.get() != now.max(1) {
        last_refusal.set(now.max(1));
    }
    true
}

/// Nothing, unless the bucket is shared fairly.
#[inline(always)]
fn held_back<'a>(sharing: &'a Sharing, plan: &BucketPlan, reading: &Reading) -> Option<&'a Word> {
    match plan.guard {
        Guard::Total => Some(held_back_in_total(sharing, plan)),
        Guard::Subnet => Some(&sharing.held_back_in_subnets[subnet_place(reading.hash)]),
        Guard::None | Guard::Source => None,
    }
}

#[inline(always)]
pub fn held_back_in_total<'a>(sharing: &'a Sharing, plan: &BucketPlan) -> &'a Word {
    &sharing.held_back[usize::from(plan.limit_id) % LIMIT_PLACES]
}

/// Whether a plain bucket would have refused this packet too. If refusals by floors counted as well,
/// bursts that fit the capacity would keep an overrun going for ever.
#[inline(always)]
pub fn is_out_of_tokens(held_back: &Word, plan: &BucketPlan, balance: i64, needs: i64) -> bool {
    let held = held_back.get().min(plan.bucket.capacity) as i64;
    if balance - held >= needs {
        held_back.set((held + needs) as u64);
    }
    balance - held < needs
}

/// Writes at most once in a tick, so that the line stays in every CPU's cache.
#[inline(always)]
pub fn note_overrun(host: &impl Host, overrun: &Overrun, plan: &BucketPlan, now: u64) {
    let last = overrun.last_at.get();
    if now >= last + (1 << 20) || last == 0 {
        core::hint::cold_path();
        renew_overrun(host, overrun, plan, now);
    }
}

#[apply(step)]
#[needs(has_known_sources)]
fn renew_overrun(_host: &impl Host, overrun: &Overrun, plan: &BucketPlan, now: u64) {
    let last = overrun.last_at.get();
    if !overrun.is_on(now) {
        overrun.began_at.set(now);
    }
    if last == 0 || now > last + SECOND {
        overrun.steady_since.set(now);
    }
    overrun.limit_id.set(plan.limit_id.into());
    overrun.last_at.set(now.max(1));
}

#[inline(always)]
pub fn count_refusal(host: &impl Host, rule: &RulePlan, sender: &Sender) {
    let Some(log) = host.flood_log() else { return };
    let counts = &log.rules[usize::from(rule.row)];
    let is_known = sender.standing == Standing::Known;
    if is_known { &counts.known_refused } else { &counts.others_refused }.bump(1);
}
