//! Chooses which resident of a group gives way to a newcomer.

use super::{Group, Header, Slot, WAYS, Wanted};
use crate::{
    layout::plan::{BucketPlan, FULL},
    meter::bucket::accrued,
    opaque::opaque,
    pipeline::host::Host,
};

/// Searches of a full group that one CPU makes in a tick before it takes a flood for granted.
/// From then on a home whose resident owes nothing is taken without reading the other seven lines.
const CROWDED_SEARCHES_PER_TICK: u64 = 32;

/// The rank of a slot that nobody uses.
const FREE: i64 = i64::MAX;

pub(super) struct Victim {
    pub way: usize,
    pub header: Header,
    pub word: u64,
    pub in_debt: bool,
}

#[inline(always)]
pub(super) fn choose(
    host: &impl Host,
    group: &Group,
    home_way: usize,
    wanted: &Wanted,
) -> Option<Victim> {
    let cpu = host.cpu()?;
    let tick = u64::from(host.tick());
    if cpu.search_tick.get() != tick {
        cpu.search_tick.set(tick);
        cpu.crowded_searches.set(0);
    }
    let mut way = home_way;
    let home = &group.0[home_way];
    let (mut header, mut word) = (home.header(), home.word.get());
    let mut best = rank(host, home, header, word, wanted);
    let hurried = cpu.crowded_searches.get() >= CROWDED_SEARCHES_PER_TICK;
    if best != FREE && !(hurried && best >= FULL) {
        for step in 1..WAYS {
            // The verifier of Linux 6.1 loses the bounds of an exclusive or.
            let its_way = opaque((home_way ^ step) as u64) as usize % WAYS;
            let slot = &group.0[its_way];
            let (its_header, its_word) = (slot.header(), slot.word.get());
            let its_rank = rank(host, slot, its_header, its_word, wanted);
            if its_rank > best {
                (way, header, word, best) = (its_way, its_header, its_word, its_rank);
                if best == FREE {
                    break;
                }
            }
        }
        if best != FREE {
            cpu.crowded_searches.bump(1);
        }
    }
    Some(Victim { way, header, word, in_debt: best < FULL })
}

/// How little is lost by forgetting a resident: [`FULL`] and above for a full bucket, higher the
/// longer it has been full.
#[inline(always)]
fn rank(host: &impl Host, slot: &Slot, header: Header, word: u64, wanted: &Wanted) -> i64 {
    let limit_id = header.limit_id();
    let plan = host.bucket(limit_id);
    if limit_id == 0 || plan.limit_id != limit_id {
        return FREE;
    }
    let issued =
        if limit_id == wanted.key.limit_id() { wanted.issued } else { plan.clock.read(wanted.now) };
    let fullness = fullness(plan, word, issued);
    if slot.dropped.packets.get() == 0 {
        fullness
    } else if fullness >= FULL {
        // An offender's counters are worth keeping for longer.
        FULL + ((fullness - FULL) >> 4)
    } else if fullness < FULL / 2 {
        // A crowd can empty its buckets without one refusal. It must not outrank an offender.
        fullness - FULL
    } else {
        fullness
    }
}

/// The tokens accrued since the bucket was empty, as a share of its capacity.
#[inline(always)]
fn fullness(plan: &BucketPlan, word: u64, issued: u64) -> i64 {
    let beyond_full = accrued(word, issued, 1 << 62) - plan.bucket.capacity as i64;
    let scaled = (beyond_full >> (plan.fullness_shift & 63)).clamp(-(1 << 30), 1 << 30);
    FULL + scaled.wrapping_mul(plan.fullness_factor as i64)
}
