//! Beside the meters: the floor of each guarded bucket for this packet.

use bytemuck::{NoUninit, Zeroable};

use super::sender::{Sender, matters, subnet_place};
use crate::{
    host::Host,
    layout::{
        key::KeyHash,
        plan::{BucketPlan, RulePlan},
        sharing::{Guard, is_overrun},
    },
    sharing::{history::History, known::Standing, usage::Usage},
    step::{apply, scalars, step},
    table::Table,
};

/// A source's own bucket is guarded only once it has been overrun, and a shared one while it is.
#[inline(always)]
pub fn are_needed(
    host: &impl Host,
    rule: &RulePlan,
    sender: &Sender,
    drops_of_source: impl FnOnce() -> u64,
) -> bool {
    matters(host, rule) && (sender.is_contested() || drops_of_source() != 0)
}

/// A bucket as the packet has found it.
#[derive(Clone, Copy)]
pub struct Seen {
    pub key: KeyHash,
    pub slot: u32,
    pub balance: i64,
}

/// The balance that the packet has to leave in the bucket.
#[inline(always)]
pub fn of(host: &impl Host, plan: &BucketPlan, sender: &Sender, bucket: Seen) -> i64 {
    let is_known = sender.standing == Standing::Known;
    let floor = match plan.guard {
        Guard::Source if sender.standing == Standing::Spoofed => {
            for_spoofed(host, plan, bucket.slot, bucket.balance)
        }
        Guard::Subnet if sender.is_subnet_overrun && !is_known => {
            in_subnet(host, plan, sender, bucket.key)
        }
        Guard::Total if sender.is_total_overrun && is_known => for_known(host, plan, sender),
        Guard::Total if sender.is_total_overrun => {
            plan.floors.for_unknown(sender.level, sender.together)
        }
        _ => 0,
    };
    floor as i64
}

#[apply(step)]
#[needs(has_known_sources)]
fn for_known(_host: &impl Host, plan: &BucketPlan, sender: &Sender) -> u64 {
    let history = History(sender.history);
    let usual = history.usual_level(plan.bucket.cost_per_byte != 0);
    plan.floors.for_known(sender.level, usual, history.youth(sender.now))
}

/// Only from a refusal until the bucket has refilled, as a client may well have a second path.
#[apply(step)]
#[needs(has_known_sources)]
fn for_spoofed(host: &impl Host, plan: &BucketPlan, slot: u32, balance: i64) -> u64 {
    let capacity = plan.bucket.capacity;
    if balance >= (capacity - capacity / 4) as i64 {
        Table(host).set_drained(slot, false);
        return 0;
    }
    if Table(host).is_drained(slot) { capacity / 2 } else { 0 }
}

#[apply(step)]
#[needs(has_known_sources)]
fn in_subnet(host: &impl Host, plan: &BucketPlan, sender: &Sender, key: KeyHash) -> u64 {
    let Some(sharing) = host.sharing() else { return 0 };
    let place = subnet_place(key);
    if !is_overrun(&sharing.last_refusal_in_subnets[place], sender.now) {
        return 0;
    }
    plan.floors.for_unknown_in_subnet(Usage(sharing.subnets[place].get()).level(sender.now))
}

/// How much the guarded buckets have to spare, which decides whether the sender becomes known.
#[repr(C, align(4))]
#[derive(Clone, Copy, Default, NoUninit, Zeroable)]
pub struct Headroom {
    /// Some shared bucket is not nearly full.
    pub is_busy: bool,
    /// Some shared bucket is close to this packet's floor.
    pub is_tight: bool,
    /// Known sources by themselves keep a total below every other floor.
    pub is_behind_known: bool,
    /// The packet may be of a flood in a known source's name, which must not become known beside it.
    pub is_suspect: bool,
}

scalars!(Headroom);

impl Headroom {
    /// For each of the rule's buckets.
    #[inline(always)]
    pub fn note_balance(&mut self, plan: &BucketPlan, balance: i64) {
        self.is_busy |= balance < plan.floors.calm_from;
    }

    /// For each of them too, if floors are needed.
    #[inline(always)]
    pub fn note_floor(&mut self, plan: &BucketPlan, sender: &Sender, balance: i64, floor: i64) {
        let floors = &plan.floors;
        let is_near_floor = balance - floor < (floors.depth >> 6) as i64;
        match plan.guard {
            Guard::None => {}
            Guard::Source => {
                let is_nearly_full = balance >= floors.nearly_full(plan.bucket.capacity);
                self.is_suspect |= sender.standing == Standing::Spoofed && !is_nearly_full;
            }
            Guard::Subnet => self.is_tight |= is_near_floor,
            Guard::Total => {
                self.is_tight |= is_near_floor || floors.is_at_guarantee(sender.together);
                self.is_behind_known |= balance < floors.known_depth as i64;
            }
        }
    }
}
