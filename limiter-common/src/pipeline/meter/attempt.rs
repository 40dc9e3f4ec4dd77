//! One try at charging a packet to all of its rule's buckets.

use bytemuck::{NoUninit, Zeroable};

use crate::{
    host::Host,
    layout::{
        counters::Reason,
        key::Key,
        plan::{BUCKET_PLACES, BucketPlan, MAX_BUCKETS, RulePlan},
    },
    meter::bucket::Weighing,
    opaque::{bounded, opaque},
    pipeline::share::{floors::Seen, sender::Reading},
    step::{Scalar, scalars},
    table::{Absence, Ticket, logs::SeenLog},
};

/// So that no promise depends on winning a race, later attempts ask for less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    Optimistic,
    /// A charge is an addition, which cannot lose. It is taken back only if the tokens turn out to
    /// be gone.
    Insistent,
    /// Also, a bucket that cannot get a slot counts as full, as if it had been evicted at once. A
    /// window whose log is locked is held by its bucket alone.
    Last,
}

/// The most that a packet gets.
pub const ATTEMPTS: u32 = 8;

/// Why an attempt charged nothing.
#[derive(Clone, Copy)]
pub enum Stop {
    /// Another CPU got in between.
    Raced,
    Refused(Cause),
}

#[repr(C, align(4))]
#[derive(Clone, Copy, NoUninit)]
pub struct Cause {
    pub reason: Reason,
    /// Of the bucket that refused.
    pub position: u8,
    /// No token is lost if the drop cache refuses the next packets too.
    pub may_cache: bool,
    /// It was dropped by chance, to tell its sender to slow down.
    pub is_early: bool,
}
scalars!(Cause);

impl Cause {
    pub const CONTENDED: Self =
        Self { reason: Reason::Contended, position: 0, may_cache: false, is_early: false };
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Attempt {
    /// The place of the rule's plan.
    rule: u8,
    buckets: u8,
    /// How many came before it.
    number: u8,
    pub now: u64,
    charges: [Charge; BUCKET_PLACES],
}

/// One of the rule's buckets, which has been read and not yet charged.
#[repr(C)]
#[derive(Zeroable)]
pub struct Charge {
    pub key: Key,
    pub ticket: Ticket,
    /// What the search for its key saw, if it has no slot.
    pub absence: Absence,
    /// The balance that the packet has to leave in it.
    pub floor: i64,
    pub weighing: Weighing,
    /// Its balance is enough, and so is the room in its window if it has one.
    pub fits: bool,
    /// What is to be taken from it, which may be nothing, and what it then stores.
    pub cost: u64,
    pub next: u64,
    /// The lowest balance at which the packet would have been judged the same.
    pub least: i64,
    /// The window's log that is to record the packet, if `has_log`.
    pub log: SeenLog,
    pub has_log: bool,
    /// In a customer's account, it is the bucket for dry runs.
    pub is_dry: bool,
}

impl Attempt {
    #[inline(always)]
    pub fn begin(&mut self, rule: &RulePlan) {
        self.rule = rule.place;
        self.buckets = rule.buckets;
        self.number = 0;
    }

    #[inline(always)]
    pub fn retry(&mut self) {
        self.number += 1;
    }

    #[inline(always)]
    pub fn effort(&self) -> Effort {
        match self.number.into() {
            ..2 => Effort::Optimistic,
            number if number < ATTEMPTS - 1 => Effort::Insistent,
            _ => Effort::Last,
        }
    }

    #[inline(always)]
    pub fn rule<'a>(&self, host: &'a impl Host) -> &'a RulePlan {
        host.plans().rule(self.rule.into())
    }

    /// Those of the rule's buckets. The verifier needs bounds that are constants too.
    #[inline(always)]
    pub fn positions<H: Host>(&self, host: &H) -> impl Iterator<Item = u32> + Clone + use<H> {
        let most = u64::from(host.settings().most_buckets);
        let count = u64::from(self.buckets);
        let is_below = |position: &u32, end| opaque((*position).into()) < end;
        (0..MAX_BUCKETS as u32)
            .take_while(move |position| is_below(position, most) && is_below(position, count))
    }

    #[inline(always)]
    pub fn plan<'a>(&self, host: &'a impl Host, position: u32) -> &'a BucketPlan {
        host.plans().bucket_of(self.rule(host), position)
    }

    #[inline(always)]
    pub fn charge(&self, position: u32) -> &Charge {
        &self.charges[bounded::<BUCKET_PLACES>(position)]
    }

    #[inline(always)]
    pub fn charge_mut(&mut self, position: u32) -> &mut Charge {
        &mut self.charges[bounded::<BUCKET_PLACES>(position)]
    }

    /// The same, at a position that the compiler knows.
    #[inline(always)]
    pub fn charge_at<const POSITION: usize>(&mut self) -> &mut Charge {
        &mut self.charges[POSITION]
    }

    /// The first, whose slot counts for the packet's source.
    #[inline(always)]
    pub fn source(&self) -> &Charge {
        &self.charges[0]
    }

    #[inline(always)]
    pub fn refusal(&self, plan: &BucketPlan, position: u32, may_cache: bool) -> Cause {
        let is_account = self.charge(position).is_account();
        let reason = if is_account { Reason::CustomerLimit } else { plan.drop_reason };
        Cause { reason, position: position as u8, may_cache, is_early: false }
    }
}

impl Charge {
    /// Whether the bucket is a customer's.
    #[inline(always)]
    pub fn is_account(&self) -> bool {
        self.ticket.is_outside_the_table()
    }

    #[inline(always)]
    pub fn reading(&self, plan: &BucketPlan) -> Reading {
        Reading { hash: self.key.hash, balance: self.weighing.balance, limit_id: plan.limit_id }
    }

    #[inline(always)]
    pub fn seen(&self, balance: i64) -> Seen {
        Seen { key: self.key.hash, slot: self.ticket.index(), balance }
    }

    #[inline(always)]
    pub fn take(&mut self, cost: u64, least: i64) {
        self.next = Weighing { cost, ..self.weighing }.charged();
        self.cost = cost;
        self.least = least;
    }
}

/// For a value of at most seven bytes.
impl<T: Scalar> Scalar for Result<T, Stop> {
    #[inline(always)]
    fn pack(self) -> u64 {
        match self {
            Err(Stop::Raced) => 0,
            Ok(value) => value.pack() << 8 | 1,
            Err(Stop::Refused(cause)) => cause.pack() << 8 | 2,
        }
    }

    #[inline(always)]
    unsafe fn unpack(bits: u64) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            match bits as u8 {
                0 => Err(Stop::Raced),
                1 => Ok(T::unpack(bits >> 8)),
                _ => Err(Stop::Refused(Cause::unpack(bits >> 8))),
            }
        }
    }
}
