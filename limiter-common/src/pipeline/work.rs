//! One CPU's notes on the packet in hand. They live in a per-CPU map, so a new field costs none of
//! the 512 bytes of stack that BPF has.

use bytemuck::Zeroable;

use super::{
    Host,
    prefetch::Forecast,
    queue::{Place, Queueing},
    share::Sender,
};
use crate::{
    classify::customers::Subscription,
    layout::{
        classifier::RuleSet,
        counters::Reason,
        key::{Key, KeyHash},
        plan::{BUCKET_PLACES, BucketPlan, MAX_BUCKETS},
    },
    opaque::{bounded, opaque},
    parse::{Packet, marking::Marks},
    table::{Absence, Ticket, Victim, logs::SeenLog},
};

/// What a step came to.
#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It has nothing against the packet.
    Continue,
    /// The packet does not pass.
    Refused,
    /// Another CPU got in between. Nothing was charged, and the attempt is to be repeated.
    Raced,
    /// XDP has checked the packet, and tc is to charge and count it.
    LeftToTc,
}

#[repr(C)]
#[derive(Zeroable)]
pub struct Work {
    pub packet: Packet,
    pub marks: Marks,
    /// When a packet that is to be queued may leave.
    pub departure: u64,
    /// The plan of a rule that a captured frame may or may not match. Only such a frame sets it.
    pub undecided_rule: u32,

    /// Of a fragment, as a [`Datagram`](crate::layout::datagrams::Datagram) holds it.
    pub(super) datagram_rule: u8,
    /// It is in a tunnel, whose own packet is the first fragment of this datagram.
    pub(super) is_outer_fragment: bool,
    pub(super) outer_datagram: u64,
    /// Allowed or denied, if it is on a list.
    pub(super) source_class: u32,
    /// The rules that nothing has ruled out yet.
    pub(super) candidates: RuleSet,
    /// Those that it might match, if all of it could be read.
    pub(super) doubtful: RuleSet,
    /// Those whose patterns are still to be looked for in its payload.
    pub(super) untested: RuleSet,
    /// Those that cannot be judged from a capture.
    pub(super) undecided: RuleSet,
    pub(super) rule: u32,
    /// The hash of its key in the rule's first bucket.
    pub(super) hash: KeyHash,
    /// What the drop cache knows it by.
    pub(super) cache_key: KeyHash,
    /// Of a banned packet: the ban covers every address that shares its key.
    pub(super) is_wholly_banned: bool,

    pub customer: Subscription,
    pub(super) sender: Sender,
    pub(super) forecast: Forecast,

    /// The row that it is counted in. Set only for a capture.
    pub(super) row: u8,
    /// What it is counted as.
    pub(super) reason: Reason,
    /// The reason of the action that chose the DSCP.
    pub(super) dscp_reason: Reason,
    /// It was refused by a limit that others drained, or was forged in its source's name.
    pub is_blameless: bool,
    /// It was dropped by chance, to tell its sender to slow down.
    pub(super) is_early_drop: bool,
    /// Whether its refusal may go in the drop cache, and from what size of packet it then holds.
    pub(super) may_cache: bool,
    pub(super) cache_from_size: u32,

    /// How many attempts came before this one.
    pub(super) attempts: u32,
    pub(super) now: u64,
    /// The longest that any of its buckets delays it.
    pub(super) wait: u64,
    pub(super) queueing: Queueing,
    pub(super) victim: Victim,

    pub(super) buckets: u32,
    /// The bucket, or the pattern, that the next step is about.
    pub(super) position: u32,
    pub(super) charges: [Charge; BUCKET_PLACES],
}

/// One of the rule's buckets, which has been read and not yet charged.
#[repr(C)]
#[derive(Zeroable)]
pub(super) struct Charge {
    pub key: Key,
    pub ticket: Ticket,
    pub absence: Absence,
    /// The balance that this packet has to leave in it.
    pub floor: i64,
    /// The reading of its limit's clock.
    pub issued: u64,
    pub balance: i64,
    /// What it is to store, which is `cost` less than it has.
    pub next: u64,
    pub cost: u64,
    /// The lowest balance at which the packet would have been judged the same.
    pub least: i64,
    /// The window's log that is to record the packet, if `has_log`.
    pub log: SeenLog,
    pub place: Place,
    /// The packet has to wait for this bucket's tokens.
    pub waits: bool,
    pub has_log: bool,
    pub is_log_locked: bool,
    pub is_charged: bool,
}

impl Work {
    /// Whether the rule has a bucket at this position. The verifier needs a constant bound too,
    /// which [`POSITIONS`] is.
    #[inline(always)]
    pub(super) fn has_bucket(&self, position: u32) -> bool {
        opaque(position.into()) < u64::from(self.buckets)
    }

    #[inline(always)]
    pub(super) fn charge_at(&mut self, position: u32) -> &mut Charge {
        &mut self.charges[bounded::<BUCKET_PLACES>(position)]
    }

    /// The charge of the bucket in hand.
    #[inline(always)]
    pub(super) fn charge(&mut self) -> &mut Charge {
        self.charge_at(self.position)
    }

    /// The plan of the bucket in hand.
    #[inline(always)]
    pub(super) fn plan<'a>(&self, host: &'a impl Host) -> &'a BucketPlan {
        host.plans().bucket_of(self.rule, self.position)
    }

    #[inline(always)]
    pub(super) fn refuse(&mut self, plan: &BucketPlan, may_cache: bool) -> Progress {
        // Under a limit in bytes, a smaller packet might still fit.
        self.cache_from_size =
            if plan.bucket.cost_per_byte == 0 { 0 } else { self.packet.origin.size };
        (self.reason, self.may_cache, self.is_early_drop) = (plan.drop_reason, may_cache, false);
        self.sender.refused_by = plan.limit_id;
        Progress::Refused
    }
}

pub(super) const POSITIONS: core::ops::Range<u32> = 0..MAX_BUCKETS as u32;
