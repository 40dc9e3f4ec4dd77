//! Charges a packet to every bucket of its rule, or to none.
//!
//! Here `None` means that another CPU got in between, that nothing was charged, and that the
//! attempt should be repeated.

use bytemuck::{Pod, Zeroable};

use crate::{
    bucket::charged,
    cpu::Cpu,
    host::Host,
    key::{Address, Key, KeyHash},
    opaque::opaque,
    plan::{BucketPlan, MAX_BUCKETS, OWNER_PLACES, RulePlan},
    refusals::Refused,
    table::{self, Slot, Wanted},
    word::Word,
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
}

/// A bucket that has been checked and not yet charged.
#[repr(C)]
#[derive(Zeroable)]
pub struct Charge {
    slot: Word,
    seen: Word,
    next: Word,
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
    let plan = host.bucket(key.owner());
    let issued = plan.clock.read(now);
    let Located { index, slot, word } = locate(host, home, key, now, issued)?;
    match check(plan, word, issued, request)? {
        Ok(next) => slot.word.replace(word, next).then(|| admit(rule, slot, request)),
        Err(refused) => Some(refuse(host, index, request, refused)),
    }
}

/// [`attempt`] under a rule of several buckets: checks them all, then charges them all.
#[inline(always)]
pub fn attempt_layers(host: &impl Host, request: &Request) -> Option<u8> {
    let (cpu, rule, now) = (host.cpu()?, host.rule(request.rule), host.now());
    let source_slot = || cpu.charges[0].slot.get() as u32;
    for position in 0..MAX_BUCKETS {
        if position >= rule.buckets.into() {
            break;
        }
        let (charge, owner) = (&cpu.charges[position], rule.owners[position]);
        let plan = host.bucket(owner);
        let issued = plan.clock.read(now);
        let Located { index, word, .. } = if plan.is_single != 0 {
            Located::at(host, u32::from(owner) % OWNER_PLACES as u32)?
        } else {
            let key = plan.keyings.of(request.family).key(request.address, &host.settings().secret);
            let home = Located::at(host, table::home(key.hash, host.settings().groups))?;
            locate(host, home, key, now, issued)?
        };
        charge.slot.set(index.into());
        charge.seen.set(word);
        match check(plan, word, issued, request)? {
            Ok(next) => charge.next.set(next),
            Err(refused) => return Some(refuse(host, source_slot(), request, refused)),
        }
    }
    for (position, charge) in cpu.charges.iter().enumerate() {
        if position < rule.buckets.into()
            && !host
                .slot(charge.slot.get() as u32)?
                .word
                .replace(charge.seen.get(), charge.next.get())
        {
            refund(host, cpu, rule, request.size, position);
            return None;
        }
    }
    Some(admit(rule, host.slot(source_slot())?, request))
}

#[inline(always)]
fn admit(rule: &RulePlan, source_slot: &Slot, request: &Request) -> u8 {
    source_slot.passed.add(1, request.size.into());
    rule.pass_reason
}

#[inline(always)]
fn refuse(host: &impl Host, source_slot: u32, request: &Request, refused: Refused) -> u8 {
    host.record_refusal(request.hash, source_slot, request.size, refused);
    refused.reason()
}

/// The bucket's next word if the packet fits.
#[inline(always)]
fn check(
    plan: &BucketPlan,
    word: u64,
    issued: u64,
    request: &Request,
) -> Option<Result<u64, Refused>> {
    let balance = plan.bucket.balance(word, issued);
    let cost = plan.bucket.cost(request.size);
    if balance >= plan.bucket.needs(cost) {
        return Some(Ok(charged(balance, issued, cost)));
    }
    // A debt may only mean that this CPU stalled after reading the clock while another went on.
    if balance < 0 && request.is_retry == 0 {
        return None;
    }
    let held_from_size = if plan.bucket.cost_per_byte == 0 { 0 } else { request.size };
    Some(Err(Refused::new(
        plan.drop_reason,
        (balance <= plan.hold_up_to).then_some(held_from_size),
    )))
}

struct Located<'a> {
    index: u32,
    slot: &'a Slot,
    /// Read before the slot's key is checked: if it changes hands later, the charge fails on it.
    word: u64,
}

impl<'a> Located<'a> {
    #[inline(always)]
    fn at(host: &'a impl Host, index: u32) -> Option<Self> {
        let slot = host.slot(index)?;
        Some(Self { index, slot, word: slot.word.get() })
    }
}

#[inline(always)]
fn locate<'a>(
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
    Located::at(host, host.search(&Wanted { key, now, issued }))
        .filter(|found| found.slot.holds(&key))
}

/// Gives back what was taken from the buckets before position `end`.
#[inline(always)]
fn refund(host: &impl Host, cpu: &Cpu, rule: &RulePlan, size: u32, end: usize) {
    for position in 0..MAX_BUCKETS {
        if position < end
            && let Some(slot) = host.slot(cpu.charges[position].slot.get() as u32)
        {
            slot.word.add(host.bucket(rule.owners[position]).bucket.cost(size).wrapping_neg());
        }
    }
}
