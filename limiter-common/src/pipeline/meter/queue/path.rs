//! Finds the levels that a packet passes, from the top.

use crate::{
    classify::customers::node_above,
    host::Host,
    layout::{
        key::stir,
        plan::{BucketPlan, KeyedBy},
        queueing::{HASHED_BACKLOGS, MOST_DEPTH, Tier},
    },
    meter::{
        account::TICK_BITS,
        backlog::{FULL_PACKET, is_near},
    },
    parse::{Packet, Piece},
    pipeline::{
        customers,
        meter::{
            attempt::{Attempt, Charge},
            passage::{Hold, Holder, Kind, Level, Queueing},
        },
        share,
    },
    sharing::pace::{EQUAL, SLOWEST_PACE},
    step::{apply, step},
};

/// Added to the clock, so that an unused backlog, which is zero, lies far back even at the start of a replay.
const EPOCH: u64 = 1 << 50;

#[apply(step)]
#[needs(has_backlogs)]
pub(super) fn follow(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    queueing: &mut Queueing,
) {
    let settings = host.settings();
    queueing.now = attempt.now + EPOCH;
    queueing.amount = match settings.manages_queues {
        true => packet.origin.size_on(&settings.framing).into(),
        false => FULL_PACKET * u64::from(packet.origin.segments),
    };
    queueing.max_delay = u64::MAX;
    queueing.longest = Hold { backlog: 0, pace: 0 };
    queueing.depth = 0;
    queueing.has_sender = false;
    queueing.is_managed = false;
    queueing.outside.own = Hold::NONE;
    let top = queueing.level_mut(0);
    top.tag = settings.secret[0] ^ u64::from(settings.hook.is_egress()) << 1;
    top.own = Hold::NONE;
    top.share = Hold::NONE;

    // A rule's buckets are in order from the finest.
    let last = u32::from(attempt.rule(host).buckets).wrapping_sub(1);
    for step in attempt.positions(host) {
        through_bucket(host, packet, attempt, last.wrapping_sub(step), queueing);
    }
    if queueing.depth != 0 && !queueing.has_sender {
        through_sender(host, packet, queueing);
    }
    if queueing.is_managed {
        through_flow(host, packet, queueing);
    }
}

#[apply(step)]
#[needs(has_backlogs)]
fn through_bucket(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    position: u32,
    queueing: &mut Queueing,
) {
    let plan = attempt.plan(host, position);
    if plan.queue.tier == Tier::Outside && plan.queue.is_managed == 0 {
        return;
    }
    queueing.max_delay = queueing.max_delay.min(plan.queue.max_delay);
    queueing.is_managed |= plan.queue.is_managed != 0;
    if plan.queue.tier == Tier::Own && !queueing.has_sender {
        if host.settings().has_customers() && plan.keyed_by == KeyedBy::Customer {
            let depth = if host.settings().customers.has_network() { MOST_DEPTH } else { 0 };
            for above in 0..depth {
                if through_node(host, packet, position, above, queueing).is_none() {
                    break;
                }
            }
        } else if queueing.depth != 0 && customers::is_listed(host, packet) {
            through_sender(host, packet, queueing);
        }
        queueing.has_sender = true;
    }
    describe_bucket(host, packet, attempt, position, queueing);
}

#[apply(step)]
#[needs(has_backlogs)]
fn describe_bucket(
    host: &impl Host,
    packet: &Packet,
    attempt: &Attempt,
    position: u32,
    queueing: &mut Queueing,
) {
    let plan = attempt.plan(host, position);
    let charge = attempt.charge(position);
    let hold = hold_of(packet, plan, charge, queueing.amount);
    let holder = Holder { position, node: 0 };
    if plan.queue.tier == Tier::Outside {
        if hold.backlog > queueing.outside.own.backlog {
            queueing.outside.own = hold;
            queueing.outside.holder = holder;
        }
        return;
    }
    let id = if plan.is_total { plan.total_hash } else { charge.key.hash.0 };
    let kind = if plan.is_total || charge.is_account() { Kind::Named } else { Kind::Address };
    let level = next_level(queueing, id, kind);
    level.weight = match plan.queue.tier {
        _ if !host.settings().has_customers() => EQUAL,
        Tier::Shared => plan.queue.pace,
        _ => packet.customer.pace,
    };
    level.holder = holder;
    if is_near(hold.backlog, hold.pace) {
        level.own = hold;
    }
}

#[inline(always)]
fn hold_of(packet: &Packet, plan: &BucketPlan, charge: &Charge, amount: u64) -> Hold {
    let short = charge.weighing.needs - charge.weighing.balance;
    if charge.is_account() {
        return Hold { backlog: short >> TICK_BITS, pace: packet.customer.pace };
    }
    let time = plan.time_to_accrue.read(short.unsigned_abs()).min(1 << 56) as i64;
    let pace = match plan.queue.is_managed {
        0 => (plan.queue.pace * u64::from(packet.origin.segments)).checked_div(amount).unwrap_or(0),
        _ => plan.queue.pace,
    };
    Hold { backlog: if short < 0 { -time } else { time }, pace: pace.clamp(1, SLOWEST_PACE) }
}

/// Gives nothing if the customer has no node so far down.
#[apply(step)]
#[needs(customers.has_network())]
fn through_node(
    host: &impl Host,
    packet: &Packet,
    position: u32,
    above: u32,
    queueing: &mut Queueing,
) -> Option<()> {
    let settings = host.settings();
    let node = node_above(host, &settings.customers, packet.customer.account, above)?;
    let level = next_level(queueing, 0, Kind::Node);
    // Its own name alone, so that it keeps its backlog wherever it is moved.
    level.tag = node.tag;
    level.index = HASHED_BACKLOGS + 2 * node.place() + u32::from(settings.hook.is_egress());
    level.weight = node.pace;
    level.own.pace = node.pace;
    level.holder = Holder { position, node: node.number };
    Some(())
}

/// For one that has no limit of its own in the tree.
#[apply(step)]
#[needs(has_backlogs)]
fn through_sender(host: &impl Host, packet: &Packet, queueing: &mut Queueing) {
    let (id, kind) = match customers::is_listed(host, packet) {
        true => (customers::hash(host, &packet.customer), Kind::Named),
        false => (share::sender::hash_of(host, &packet.origin), Kind::Address),
    };
    // Plans are in bytes, so they do not weigh on a total in packets.
    let is_by_plan = host.settings().has_customers() && queueing.is_managed;
    next_level(queueing, id.0, kind).weight = if is_by_plan { packet.customer.pace } else { EQUAL };
}

#[apply(step)]
#[needs(has_backlogs)]
fn through_flow(_host: &impl Host, packet: &Packet, queueing: &mut Queueing) {
    let id = match packet.flow.piece {
        Piece::Whole => packet.flow.id(packet.origin.source),
        // Only the first has ports, and none may overtake it.
        _ => packet.flow.destination,
    };
    let id = stir(stir(packet.origin.source.high, id.high), id.low);
    next_level(queueing, id, Kind::Flow).weight = EQUAL;
}

#[inline(always)]
fn next_level(queueing: &mut Queueing, id: u64, kind: Kind) -> &mut Level {
    let tag = stir(stir(queueing.level(queueing.depth).tag, id), 0);
    queueing.depth += 1;
    let level = queueing.level_mut(queueing.depth);
    level.tag = tag;
    level.kind = kind;
    level.own = Hold::NONE;
    level
}
