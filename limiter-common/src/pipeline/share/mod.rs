//! Fair sharing in the pipeline: before the meters, beside them, and after them.

pub(super) mod floors;
pub(super) mod record;
pub(super) mod screen;

use bytemuck::Zeroable;

use super::{Host, Progress, Work};
use crate::{
    layout::{
        key::{KeyHash, LimitId},
        plan::BucketPlan,
        sharing::{Overruns, line_of},
    },
    sharing::{
        known::{self, Standing},
        usage::BYTES_IN_A_UNIT,
    },
};

/// What is known of the packet's sender. Only `standing` and the flags are set for every packet.
#[repr(C)]
#[derive(Zeroable)]
pub(super) struct Sender {
    pub standing: Standing,
    pub is_total_overrun: bool,
    pub is_subnet_overrun: bool,
    /// Every guarded bucket so far is nearly full.
    pub is_calm: bool,
    /// Every guarded bucket so far is well above this packet's floor.
    pub has_room: bool,
    /// Known sources by themselves keep a total below every other floor.
    pub is_behind_known: bool,
    pub may_learn: bool,
    /// The limit that refused it.
    pub refused_by: LimitId,
    /// The coarse clock, while a limit is overrun.
    pub now: u64,
    /// Its source, hashed alike in every rule.
    pub hash: KeyHash,
    /// Its entry's place in its line, if it is known.
    pub place: u32,
    /// If it is not.
    pub class: u32,
    pub signature: u32,
    /// Of its own usage or its signature's, and of its whole class.
    pub level: u64,
    pub together: u64,
}

impl Sender {
    /// Before the buckets are judged.
    #[inline(always)]
    pub fn forget_balances(&mut self) {
        (self.is_calm, self.has_room, self.may_learn, self.is_behind_known) =
            (true, true, true, false);
    }

    #[inline(always)]
    pub fn is_contested(&self) -> bool {
        self.is_total_overrun || self.is_subnet_overrun
    }
}

/// Whether the packet's rule has any use for known sources.
#[inline(always)]
pub(super) fn applies(host: &impl Host, rule: u32) -> bool {
    host.settings().has_known_sources && host.plans().rule(rule).knows_sources
}

#[inline(always)]
fn overruns<'a>(host: &'a impl Host, work: &Work) -> Option<&'a Overruns> {
    Some(&host.sharing()?.rules[usize::from(host.plans().rule(work.rule).row)])
}

#[inline(always)]
pub(super) fn hash_source(host: &impl Host, work: &mut Work) -> KeyHash {
    let (settings, origin) = (host.settings(), &work.packet.origin);
    work.sender.hash = settings
        .known_keyings
        .of(origin.family, origin.source)
        .key(origin.source, &settings.secret)
        .hash;
    work.sender.hash
}

/// For a packet that may not have been screened.
#[inline(always)]
pub(super) fn recognise_once(host: &impl Host, work: &mut Work) -> Option<Progress> {
    if work.sender.standing == Standing::Unchecked {
        recognise(host, work)?;
    }
    Some(Progress::Continue)
}

#[inline(always)]
fn recognise(host: &impl Host, work: &mut Work) -> Option<()> {
    let hash = hash_source(host, work);
    work.sender.standing = Standing::Unknown;
    if known::may_be_known(host.source_filter(line_of(hash))?, hash) {
        let line = host.known_line(line_of(hash))?;
        work.forecast.read_known_line = true;
        (work.sender.standing, work.sender.place) =
            known::recognise(line, hash, work.packet.origin.ttl);
    }
    Some(())
}

/// What the packet adds to a usage under this limit, in 64ths of a unit.
#[inline(always)]
fn weight(plan: &BucketPlan, work: &Work) -> u64 {
    let origin = &work.packet.origin;
    if plan.bucket.cost_per_byte == 0 {
        BYTES_IN_A_UNIT * u64::from(origin.segments)
    } else {
        origin.size.into()
    }
}
