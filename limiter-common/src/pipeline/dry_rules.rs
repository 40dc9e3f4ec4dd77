//! A rule in a dry run meters the packets that reach it and counts what it would have done. They then
//! go on as if it were not there.
//!
//! It must take nothing that another rule uses. So it caches no refusal, learns no source, has no
//! backlog, and gets only slots and logs that owe nothing.

use super::{
    act, choose,
    memory::Memory,
    meter::{self, Ruling, attempt::Cause},
    sample,
};
use crate::{
    host::{Carrier, Host},
    layout::{classifier::MAX_RULES, counters::Reason, cpu::Pending, plan::RulePlan},
    step::{apply, step},
    table::Table,
};

/// This is no step, as the meters below it leave no room on the stack for another frame.
#[inline(always)]
pub(super) fn try_all(host: &impl Host, frame: &impl Carrier, memory: &mut Memory) {
    for _ in 0..MAX_RULES {
        if memory.packet.dry_rules == 0 {
            break;
        }
        let rule = host.plans().rule(next_rule(host, memory));
        let would_pass = match rule.buckets {
            0 => !rule.pass_reason.is_drop(),
            _ => would_fit(host, rule, memory),
        };
        count(host, frame, memory, rule, would_pass);
    }
}

/// Takes it off the packet's list, and gives the place of its plan.
#[apply(step)]
#[needs(tries_dry_rules())]
fn next_rule(host: &impl Host, memory: &mut Memory) -> u32 {
    let left = memory.packet.dry_rules;
    memory.packet.dry_rules = left & left.wrapping_sub(1);
    let place = choose::first_rule(left);
    memory.sender.begin(host, host.plans().rule(place));
    place
}

#[inline(always)]
fn would_fit(host: &impl Host, rule: &RulePlan, memory: &mut Memory) -> bool {
    let Memory { packet, sender, passage, attempt, .. } = memory;
    let Ruling::Refused(cause) = meter::charge(host, packet, rule, sender, attempt, passage) else {
        act::after_admission(host, &packet.origin, sender, attempt, passage.headroom);
        return true;
    };
    count_for_source(host, memory, cause);
    false
}

#[apply(step)]
#[needs(tries_dry_rules())]
fn count_for_source(host: &impl Host, memory: &Memory, cause: Cause) {
    let origin = &memory.packet.origin;
    let source = memory.attempt.source();
    Table(host).add_drops(&Pending {
        slot: source.ticket.index(),
        hash: source.key.hash,
        packets: origin.segments.into(),
        bytes: origin.size.into(),
        is_collateral: cause.reason.is_of_a_shared_limit(),
    });
}

#[apply(step)]
#[needs(tries_dry_rules())]
fn count(host: &impl Host, frame: &impl Carrier, memory: &Memory, rule: &RulePlan, passes: bool) {
    let Some(cpu) = host.cpu() else { return };
    let origin = &memory.packet.origin;
    let reason = if passes { Reason::WouldPass } else { Reason::WouldDrop };
    sample::offer(host, frame, cpu, origin, rule.row, reason);
    cpu.tallies[usize::from(rule.row)][reason as usize].bump(origin.segments.into(), origin.size);
}
