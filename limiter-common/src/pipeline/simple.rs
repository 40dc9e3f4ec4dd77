//! Charges a packet to one bucket, which is all that most rules have.
//!
//! Here `None` means that another CPU got in between, that nothing was charged, and that the
//! attempt should be repeated.

use bytemuck::{Pod, Zeroable};

use crate::{
    layout::{
        busy_slots,
        key::{Address, Key, KeyHash},
        plan::{BucketPlan, FIRST_RULE, RulePlan},
    },
    meter::bucket::charged,
    opaque::opaque,
    pipeline::{drop_cache::Refused, flood_filter as shortcut, flood_filter::Cell, host::Host},
    table::{self, Slot, Wanted},
};

/// A packet on its way through a rule's buckets.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    pub address: Address,
    /// The hash of its key in the rule's first bucket.
    pub hash: KeyHash,
    // Narrower fields would be merged into misaligned stores, which the verifier rejects.
    pub family: u32,
    pub size: u32,
    pub rule: u32,
    pub is_retry: u32,
}

impl Request {
    #[inline(always)]
    pub fn blank() -> Self {
        // Known zeroes would become a call to memset, which BPF does a byte at a time.
        bytemuck::cast([opaque(0); 5])
    }

    /// A debt may only mean that this CPU stalled after reading the clock while another went on.
    #[inline(always)]
    pub fn may_have_stalled(&self, balance: i64) -> bool {
        balance < 0 && self.is_retry == 0
    }
}

/// Decides a request under a rule of one bucket, counts it for its source and gives the reason.
#[inline(always)]
pub fn attempt(host: &impl Host, request: &Request) -> Option<u8> {
    let rule = host.rule(request.rule);
    // Reading the clock drains the pipeline. With the slot's address ready beforehand, its cache
    // miss starts straight afterwards, and the arithmetic hides behind that.
    let index = table::home(request.hash, host.settings().groups);
    let slot = host.slot(index)?;
    let now = host.now();
    let home = Located { index, slot, word: slot.word.get() };
    let key = rule.keyings.of(request.family).key_with_hash(request.address, request.hash);
    let plan = host.bucket(key.limit_id());
    let issued = plan.clock.read(now);
    let found = locate(host, home, key, now, issued)?;
    let balance = plan.bucket.balance(found.word, issued);
    if balance == plan.bucket.capacity as i64 && host.has_shortcut(request.rule) {
        note_if_stranger(host, issued.wrapping_sub(found.word) - plan.bucket.capacity, now);
    }
    charge(host, request, plan, found, balance, issued)
}

/// [`attempt`] while a flood keeps the [`shortcut`] in use, whose cells have to cover every debt.
#[inline(always)]
pub fn attempt_in_flood(host: &impl Host, request: &Request) -> Option<u8> {
    let now = host.now();
    host.shortcut()?.end_upkeep_if_calm(now);
    let key = host
        .rule(FIRST_RULE)
        .keyings
        .of(request.family)
        .key_with_hash(request.address, request.hash);
    let plan = host.bucket(key.limit_id());
    let issued = plan.clock.read(now);
    // Few keys are at home in a flood, and looking there first takes more stack than Linux 6.1 has.
    let found = search(host, key, now, issued)?;
    let (in_table, capacity) =
        (plan.bucket.balance(found.word, issued), plan.bucket.capacity as i64);
    if in_table == capacity {
        note_if_stranger(host, issued.wrapping_sub(found.word) - plan.bucket.capacity, now);
    }
    let (word, limits) = (host.shortcut()?.cell(request.hash), &host.settings().shortcut);
    let cell = Cell::read(word, limits, issued);
    let balance = in_table.min(capacity - cell.owed_by(limits, request)?);
    cell.cover(word, limits, capacity - balance + plan.bucket.cost(request.size) as i64)?;
    charge(host, request, plan, found, balance, issued)
}

/// A bucket that has only just been claimed has not overflowed at all.
#[inline(always)]
fn note_if_stranger(host: &impl Host, overflow: u64, now: u64) {
    if (overflow == 0 || overflow > host.settings().shortcut.absence)
        && let Some(cpu) = host.cpu()
    {
        shortcut::note_strangers(host, cpu, 1, now);
    }
}

#[inline(always)]
fn charge(
    host: &impl Host,
    request: &Request,
    plan: &BucketPlan,
    found: Located,
    balance: i64,
    issued: u64,
) -> Option<u8> {
    let (Located { index, slot, word }, cost) = (found, plan.bucket.cost(request.size));
    if balance >= plan.bucket.needs(cost) {
        slot.word.replace(word, charged(balance, issued, cost)).then_some(())?;
        let reason = admit(host.rule(request.rule), slot, 1, request);
        busy_slots::note(host, plan, plan.usage(slot, 1, request.size), index);
        return Some(reason);
    }
    if request.may_have_stalled(balance) {
        return None;
    }
    Some(refuse(host, index, request, plan.refusal(request.size, balance <= plan.cache_up_to)))
}

#[inline(always)]
pub(crate) fn admit(rule: &RulePlan, source_slot: &Slot, packets: u64, request: &Request) -> u8 {
    source_slot.passed.add(packets, request.size.into());
    rule.pass_reason
}

#[inline(always)]
pub(crate) fn refuse(
    host: &impl Host,
    source_slot: u32,
    request: &Request,
    refused: Refused,
) -> u8 {
    host.record_refusal(request.hash, source_slot, request.size, refused);
    refused.reason()
}

pub(crate) struct Located<'a> {
    pub index: u32,
    slot: &'a Slot,
    /// Read before the slot's key is checked: if it changes hands later, the charge fails on it.
    pub word: u64,
}

impl<'a> Located<'a> {
    #[inline(always)]
    pub(crate) fn at(host: &'a impl Host, index: u32) -> Option<Self> {
        let slot = host.slot(index)?;
        Some(Self { index, slot, word: slot.word.get() })
    }
}

#[inline(always)]
pub(crate) fn locate<'a>(
    host: &'a impl Host,
    home: Located<'a>,
    key: Key,
    now: u64,
    issued: u64,
) -> Option<Located<'a>> {
    if home.slot.holds(&key) {
        return Some(home);
    }
    core::hint::cold_path();
    search(host, key, now, issued)
}

#[inline(always)]
fn search(host: &impl Host, key: Key, now: u64, issued: u64) -> Option<Located<'_>> {
    Located::at(host, host.search(&Wanted { key, now, issued }))
        .filter(|found| found.slot.holds(&key))
}
