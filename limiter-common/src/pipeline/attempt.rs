//! A rule with more to it than one bucket that drops: judges every bucket, then charges them all.
//!
//! As in [`crate::enforce`], `None` means that nothing was charged and the attempt is to be repeated.
//! The steps share their work through [`Scratch`], as the BPF stack is too small.

use bytemuck::Zeroable;

use crate::{
    layout::{
        busy_slots,
        counters::Reason,
        key::KeyHash,
        plan::{BucketPlan, LIMIT_PLACES, MAX_BUCKETS, part},
        word::Word,
    },
    meter::{
        bucket::{MAX_DEBT, charged},
        colour as meter,
        colour::{Action, Colour, role},
    },
    parse::marking::Marks,
    pipeline::{
        host::Host,
        simple::{Located, Request, admit, locate, refuse},
    },
    table::{
        self,
        logs::{LogState, Logs, Seen},
    },
};

/// One CPU's notes on the packet in hand.
#[repr(C)]
#[derive(Zeroable)]
pub struct Scratch {
    pub is_ecn_capable: Word,
    pub marks: Word,
    pub segments: Word,
    /// The bytes of headers that a merged packet has only on the wire.
    pub repeated_headers: Word,
    /// When a packet that is to be queued may leave.
    pub departure: Word,
    wait: Word,
    /// What the kernel's loop of attempts came to.
    pub outcome: Word,
    now: Word,
    buckets: Word,
    reason: Word,
    /// The reason of the action that chose the DSCP.
    dscp_reason: Word,
    /// A power of two of them, for the verifier.
    charges: [Charge; MAX_BUCKETS.next_power_of_two()],
}

impl Scratch {
    /// The count is read afresh each time, or Linux 6.1 cannot see that the loop ends.
    #[inline(always)]
    fn positions(&self) -> impl Iterator<Item = u64> {
        (0..MAX_BUCKETS as u64).take_while(|position| *position < self.buckets.get())
    }

    #[inline(always)]
    fn charge(&self, position: u32) -> &Charge {
        &self.charges[position as usize % self.charges.len()]
    }

    #[inline(always)]
    fn note(&self, action: Action) {
        let (reason, marks) = (u64::from(action.reason), Marks(self.marks.get() as u16));
        self.reason.set(self.reason.get().max(reason));
        if action.kind == Action::ECN {
            self.marks.set(marks.with_congestion().0.into());
        } else if action.kind == Action::DSCP && reason >= self.dscp_reason.get() {
            self.dscp_reason.set(reason);
            self.marks.set(marks.with_dscp(action.dscp).0.into());
        }
    }
}

/// A bucket that has been read and not yet charged.
#[repr(C)]
#[derive(Zeroable)]
struct Charge {
    slot: Word,
    hash: Word,
    seen: Word,
    issued: Word,
    balance: Word,
    next: Word,
    cost: Word,
    /// One more than the index of the log that is to record the packet, or zero.
    log: Word,
    log_state: Word,
}

impl Charge {
    #[inline(always)]
    fn take(&self, cost: u64) {
        self.next.set(charged(self.balance.get() as i64, self.issued.get(), cost));
        self.cost.set(cost);
    }

    #[inline(always)]
    fn log(&self) -> Option<Seen> {
        let index = (self.log.get() as u32).checked_sub(1)?;
        Some(Seen { index, state: LogState(self.log_state.get()) })
    }
}

/// Each is a function of its own in the kernel.
#[derive(Clone, Copy)]
pub enum Step {
    Read,
    ConsultLog,
    Judge,
    Lock,
    Append,
    Share,
}

/// What a step gives when it has nothing against the packet.
pub const FITS: u8 = Reason::WithinLimit as u8;

/// What a rule of [`part::CHECK`] gives for a packet that goes on to tc. It is no [`Reason`].
pub const CHECKED: u8 = 15;

/// What [`Step::ConsultLog`] gives otherwise.
const NO_ROOM_YET: u8 = 1;
const NO_ROOM_FOR_LONG: u8 = 2;

#[inline(always)]
pub fn attempt(host: &impl Host, request: &Request) -> Option<u8> {
    let scratch = host.scratch()?;
    scratch.now.set(host.now());
    for note in [&scratch.marks, &scratch.reason, &scratch.dscp_reason, &scratch.wait] {
        note.set(0);
    }
    scratch.buckets.set(host.rule(request.rule).buckets.into());
    for position in scratch.positions() {
        host.step(Step::Read, request, position as u32)?;
        let outcome = host.step(Step::Judge, request, position as u32)?;
        if outcome != FITS {
            return Some(outcome);
        }
    }
    if host.rule(request.rule).part == part::CHECK {
        scratch.marks.set(0);
        return Some(CHECKED);
    }
    host.commit(request)
}

#[inline(always)]
pub fn step(host: &impl Host, step: Step, request: &Request, position: u32) -> Option<u8> {
    let scratch = host.scratch()?;
    let (charge, now) = (scratch.charge(position), scratch.now.get());
    let limit_ids = &host.rule(request.rule).limit_ids;
    let plan = host.bucket(limit_ids[position as usize % limit_ids.len()]);
    match step {
        Step::Read => read(host, request, plan, charge, now),
        Step::ConsultLog => consult_log(host, plan, charge, now),
        Step::Judge => judge(host, request, plan, scratch, position),
        Step::Lock => match charge.log() {
            Some(seen) => host.logs().lock(seen).map(|_| FITS),
            None => Some(FITS),
        },
        Step::Append => host.logs().append(charge.log()?, &plan.window, now).map(|()| FITS),
        Step::Share => share(host, request, plan, charge, position),
    }
}

#[inline(always)]
fn read(
    host: &impl Host,
    request: &Request,
    plan: &BucketPlan,
    charge: &Charge,
    now: u64,
) -> Option<u8> {
    let issued = plan.clock.read(now);
    charge.issued.set(issued);
    let key = plan.keyings.of(request.family).key(request.address, &host.settings().secret);
    charge.hash.set(key.hash.0);
    let Located { index, word, .. } = if plan.is_total != 0 {
        Located::at(host, u32::from(plan.limit_id) % LIMIT_PLACES as u32)?
    } else {
        let home = Located::at(host, table::home(key.hash, host.settings().groups))?;
        locate(host, home, key, now, issued)?
    };
    charge.slot.set(index.into());
    charge.seen.set(word);
    charge.balance.set(plan.bucket.balance(word, charge.issued.get()) as u64);
    charge.next.set(word);
    charge.cost.set(0);
    charge.log.set(0);
    Some(FITS)
}

#[inline(always)]
fn consult_log(host: &impl Host, plan: &BucketPlan, charge: &Charge, now: u64) -> Option<u8> {
    let logs = host.logs();
    // A window over all sources has one log for both families.
    let hash = KeyHash(if plan.is_total != 0 { plan.total_hash } else { charge.hash.get() });
    let mut seen = logs.best_for(hash, now)?;
    if logs.log(seen.index)?.hash.get() != hash.0 && logs.claim(&mut seen, hash, now)? {
        host.cpu()?.evicted_in_debt.bump(1);
    }
    let wait = logs.wait(seen, &plan.window, now)?;
    if wait != 0 {
        logs.note_offence(seen);
        return Some(if wait > plan.window.cache_beyond { NO_ROOM_FOR_LONG } else { NO_ROOM_YET });
    }
    charge.log.set(u64::from(seen.index) + 1);
    charge.log_state.set(seen.state.0);
    Some(FITS)
}

#[inline(always)]
fn judge(
    host: &impl Host,
    request: &Request,
    plan: &BucketPlan,
    scratch: &Scratch,
    position: u32,
) -> Option<u8> {
    let charge = scratch.charge(position);
    let cost = plan.bucket.cost(request.size) + plan.bucket.cost_per_packet * (host.segments() - 1);
    let (balance, cost) =
        (charge.balance.get() as i64, cost.min(plan.bucket.capacity + MAX_DEBT / 2));
    let overdraft = plan.overdraft as i64;
    if request.may_have_stalled(balance + overdraft) {
        return None;
    }
    let (mut spare, mut may_hold) = (balance, balance <= plan.cache_up_to);
    let colour = match plan.role {
        role::COMMITTED => return Some(FITS),
        role::ALONE => {
            let mut room = FITS;
            if host.settings().logs.sets != 0 && plan.window.count != 0 {
                room = host.step(Step::ConsultLog, request, position)?;
                may_hold &= room == NO_ROOM_FOR_LONG;
            }
            let fits = room == FITS && balance >= plan.bucket.needs(cost);
            if fits { Colour::Green } else { Colour::Red }
        }
        outer => {
            let committed = scratch.charge(position.wrapping_sub(1));
            let committed_balance = committed.balance.get() as i64;
            spare = meter::spare(outer, committed_balance, balance);
            let colour = meter::three_colour(outer, committed_balance, balance, cost as i64);
            if colour == Colour::Green {
                committed.take(cost);
            }
            colour
        }
    };

    let (action, is_red) = (plan.actions[colour as usize], colour == Colour::Red);
    let borrows = is_red && matches!(action.kind, Action::ECN | Action::DELAY);
    let is_hopeless =
        action.kind == Action::DROP || (borrows && spare + overdraft < plan.bucket.needs(cost));
    if is_hopeless || (action.kind == Action::ECN && scratch.is_ecn_capable.get() == 0) {
        let refused = plan.refusal(request.size, may_hold && is_hopeless && is_red);
        return Some(refuse(host, scratch.charge(0).slot.get() as u32, request, refused));
    }
    if is_red {
        charge.log.set(0);
    }
    if borrows || !is_red {
        charge.take(cost);
    }
    if action.kind == Action::DELAY {
        let wait = plan.time_to_accrue.read((plan.bucket.needs(cost) - balance) as u64);
        scratch.wait.set(scratch.wait.get().max(wait));
    }
    scratch.note(action);
    Some(FITS)
}

/// Counts what a shared bucket was charged. The first bucket's slot already has it.
#[inline(always)]
fn share(
    host: &impl Host,
    request: &Request,
    plan: &BucketPlan,
    charge: &Charge,
    position: u32,
) -> Option<u8> {
    if plan.busy_mask != u64::MAX && charge.cost.get() != 0 {
        let index = charge.slot.get() as u32;
        let (count, step) = plan.usage(host.slot(index)?, host.segments(), request.size);
        if position != 0 {
            count.add(step);
        }
        busy_slots::note(host, plan, (count, step), index);
    }
    Some(FITS)
}

/// Locks the logs, charges the buckets and writes the logs, or else undoes what it did.
#[inline(always)]
pub fn commit(host: &impl Host, request: &Request) -> Option<u8> {
    let (scratch, has_logs) = (host.scratch()?, host.settings().logs.sets != 0);
    if has_logs {
        for position in scratch.positions() {
            if host.step(Step::Lock, request, position as u32).is_none() {
                host.undo(position as u32, 0);
                return None;
            }
        }
    }
    for position in scratch.positions() {
        let charge = scratch.charge(position as u32);
        let slot = host.slot(charge.slot.get() as u32)?;
        if !slot.word.replace(charge.seen.get(), charge.next.get()) {
            host.undo(scratch.buckets.get() as u32, position as u32);
            return None;
        }
    }
    if has_logs {
        for position in scratch.positions() {
            host.step(Step::Append, request, position as u32);
        }
    }
    let (rule, wait) = (host.rule(request.rule), scratch.wait.get());
    if rule.part == part::QUEUE {
        scratch.departure.set(scratch.now.get() + wait);
    }
    if wait != 0 {
        host.cpu()?.delay_microseconds.bump((wait + 500) / 1000 * host.segments());
    }
    let source_slot = host.slot(scratch.charge(0).slot.get() as u32)?;
    let reason = admit(rule, source_slot, host.segments(), request);
    if host.is_in_cluster(scratch.now.get()) {
        for position in scratch.positions() {
            host.step(Step::Share, request, position as u32);
        }
    }
    Some(reason.max(scratch.reason.get() as u8))
}

/// Unlocks the logs before position `locked`, and refunds the buckets before position `charged`.
#[inline(always)]
pub fn undo(host: &impl Host, locked: u32, charged: u32) -> Option<()> {
    let scratch = host.scratch()?;
    for position in 0..MAX_BUCKETS as u32 {
        let charge = scratch.charge(position);
        if position < charged {
            host.slot(charge.slot.get() as u32)?.word.add(charge.cost.get().wrapping_neg());
        }
        if position < locked
            && let Some(seen) = charge.log()
        {
            host.logs().unlock(seen);
        }
    }
    Some(())
}
