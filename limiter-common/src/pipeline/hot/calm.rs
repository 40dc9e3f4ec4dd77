//! Passes a packet that meets no trouble: no limit is overrun, and every bucket is at home with tokens
//! to spare. It gives up on any other, having charged nothing.

use super::prefetch::Lines;
use crate::{
    host::Host,
    layout::{
        control::Control,
        cpu::{BATCHES, Cpu},
        key::KeyHash,
        plan::{BucketPlan, RulePlan},
        word::Word,
    },
    meter::bucket::Weighing,
    opaque::opaque,
    parse::Origin,
    pipeline::{
        count::{self, Verdict},
        share::{floors::Headroom, learn, sender},
    },
    step::{apply, step},
    table::{Handle, Table, Ticket},
};

/// `hash` is the source's, in the rule's first bucket.
#[inline(always)]
pub(super) fn admit(
    host: &impl Host,
    control: &Control,
    cpu: &Cpu,
    rule: &RulePlan,
    origin: &Origin,
    hash: KeyHash,
) -> Option<Verdict> {
    if !Lines::expected(cpu).is_empty()
        || cpu.samples_left.own() != 0
        || sender::is_contested(host, rule)
    {
        return None;
    }
    // The first test is of a constant, so the verifier deletes the code that no rule needs.
    let has = |buckets: u8| {
        rule.calm_buckets == buckets
            && opaque(host.settings().most_buckets.into()) >= buckets.into()
    };
    if has(1) {
        charge::<1>(host, control, cpu, rule, origin, hash)?;
    } else if has(2) {
        charge::<2>(host, control, cpu, rule, origin, hash)?;
    } else if has(3) {
        charge::<3>(host, control, cpu, rule, origin, hash)?;
    } else {
        return None;
    }
    Some(count::passed(cpu, rule.row, rule.pass_reason, origin))
}

#[inline(always)]
fn charge<const N: usize>(
    host: &impl Host,
    control: &Control,
    cpu: &Cpu,
    rule: &RulePlan,
    origin: &Origin,
    hash: KeyHash,
) -> Option<()> {
    let key = rule.keyings.of(origin.family, origin.source).key_with_hash(origin.source, hash);
    let source = Table(host).find_at_home(&key)?;
    if sender::matters(host, rule) && source.dropped().packets.own() != 0 {
        return None;
    }
    let mut buckets = [source; N];
    #[allow(clippy::needless_range_loop, reason = "each turn has to unroll to a constant index")]
    for at in 1..N {
        buckets[at] = find(host, &rule.hot[at], origin)?;
    }

    let now = host.now();
    (now >= control.cluster.until.own()).then_some(())?;
    let mut weighings = [rule.hot[0].weigh(source.ticket.empty_at(), now, origin.size, 1); N];
    let mut headroom = Headroom::default();
    for at in 0..N {
        weighings[at] = rule.hot[at].weigh(buckets[at].ticket.empty_at(), now, origin.size, 1);
        weighings[at].fits().then_some(())?;
        headroom.note_balance(&rule.hot[at], weighings[at].balance);
    }

    for at in 0..N {
        // Only the last, as nothing is given back to a batch.
        let is_charged = match at == N - 1 && at != 0 && rule.hot[at].batch != 0 {
            true => charge_in_batches(cpu, &rule.hot[at], &buckets[at], weighings[at]),
            false => buckets[at].replace(weighings[at].charged()),
        };
        if !is_charged {
            core::hint::cold_path();
            for earlier in 0..at {
                refund(host, &{ buckets[earlier].ticket }, weighings[earlier].cost);
            }
            return None;
        }
    }
    source.passed().add(1, origin.size.into());

    let accrued = weighings[0].issued.wrapping_sub(source.ticket.empty_at());
    if learn::matters(host, rule)
        && let Some(visit) =
            learn::Visit::if_due(origin, &rule.hot[0], source.passed().packets.own(), accrued)
        && !headroom.is_busy
    {
        core::hint::cold_path();
        learn::in_calm(host, sender::hash_of(host, origin), visit, now);
    }
    Some(())
}

#[inline(always)]
fn find<'a>(host: &'a impl Host, plan: &BucketPlan, origin: &Origin) -> Option<Handle<'a, Word>> {
    if plan.is_total {
        return Table(host).total(plan.limit_id);
    }
    let keying = plan.keyings.of(origin.family, origin.source);
    Table(host).find_at_home(&keying.key(origin.source, &host.settings().secret))
}

#[inline(always)]
fn charge_in_batches(
    cpu: &Cpu,
    plan: &BucketPlan,
    total: &Handle<Word>,
    weighing: Weighing,
) -> bool {
    let batch = &cpu.batches[usize::from(plan.batch_place) % BATCHES];
    let left = batch.balance(plan, weighing.issued);
    if left >= weighing.cost {
        batch.pay(weighing.cost);
        return true;
    }
    core::hint::cold_path();
    let Some(with_batch) = weighing.with_batch(plan, left) else {
        return total.replace(weighing.charged());
    };
    let is_charged = total.replace(with_batch.charged());
    if is_charged {
        batch.refill(plan, with_batch.charged());
    }
    is_charged
}

#[apply(step)]
fn refund(host: &impl Host, ticket: &Ticket, cost: u64) {
    if let Some(bucket) = Table(host).handle(*ticket) {
        bucket.refund(cost);
    }
}
