//! The rest of the hot route, for a packet that the first half has left in the memory: one that
//! takes more to classify, is new, is refused, or meets a limit that is overrun.

use super::{
    police::{self, Policed},
    prefetch::{self, Lines},
};
use crate::{
    host::{Carrier, Host},
    layout::{
        control::Control,
        counters::Reason,
        datagrams,
        plan::{BANNED_RULE, RulePlan},
    },
    parse::{
        Packet,
        bare::{Datagram, IPV4_START, IPV6_START},
    },
    pipeline::{
        act::{self, Refusal},
        connections::track,
        count::{self, Verdict},
        customers,
        drop_cache::{self, Variant},
        memory::Memory,
        meter::attempt::Stop,
        route::{self, Route},
        share::{learn, screen},
    },
    sharing::known::Standing,
};

/// `None` leaves the frame to the general route.
#[inline(always)]
pub fn decide(
    host: &impl Host,
    control: &Control,
    frame: &impl Carrier,
    memory: &mut Memory,
) -> Option<Verdict> {
    if control.verbose_until.own() != 0 && host.coarse_now() >= host.cpu()?.next_report.own() {
        // Only the general route reports a drop.
        return None;
    }
    // Where the first half has settled the rule, it has found the packet to be no reply. And it
    // has sent any packet that is to be sampled the other way.
    memory.packet.is_reply = false;
    memory.packet.is_sampled = false;
    let verdict = judge(host, control, frame, memory)?;
    if verdict == Verdict::Pass && host.settings().tracks_opened {
        let packet = &mut memory.packet;
        // The first half has not kept its flow.
        if memory.settled_rule != 0 {
            read_flow(host, frame, packet);
        }
        track::passed(host, frame, packet);
    }
    Some(verdict)
}

#[inline(always)]
fn judge(
    host: &impl Host,
    control: &Control,
    frame: &impl Carrier,
    memory: &mut Memory,
) -> Option<Verdict> {
    let packet = &mut memory.packet;
    let is_settled = memory.settled_rule != 0;
    let mut rule = host.plans().rule(memory.settled_rule);
    let mut variant = Variant::of(rule, &packet.origin);
    // The first half does not look for a refusal that holds for one flow only.
    let has_flow = !is_settled || host.settings().has_flow_keys;
    if has_flow {
        read_flow(host, frame, packet)?;
        let route = if is_settled {
            Route::Rule(memory.settled_rule)
        } else {
            classify(host, frame, packet)
        };
        if !is_settled && host.settings().tries_dry_rules() && packet.dry_rules != 0 {
            return None;
        }
        rule = match route {
            Route::Rule(rule) => host.plans().rule(rule),
            Route::WhollyBanned => host.plans().rule(BANNED_RULE),
            Route::NoRule(reason) => {
                let row = (host.settings().no_rule_row, host.settings().dry_run);
                return count::in_row(host, frame, packet, row, reason);
            }
            Route::AlreadyJudged | Route::Undecided(_) => return None,
        };
        variant = Variant::of_any(control, rule, &packet.origin, route == Route::WhollyBanned);
        if let Some(verdict) = drop_cache::refuse_again(host, packet, rule, variant) {
            return Some(verdict);
        }
    }
    let reason = match rule.is_hot {
        true => meter(host, frame, memory, rule, variant, has_flow)?,
        false => {
            (rule.buckets == 0).then_some(())?;
            learn::without_limit(host, &memory.packet.origin, rule);
            rule.pass_reason
        }
    };
    count::in_row(host, frame, &memory.packet, (rule.row, rule.dry_run), reason)
}

/// Fair share → meter → act. Gives what the packet is counted as.
#[inline(always)]
fn meter(
    host: &impl Host,
    frame: &impl Carrier,
    Memory { packet, sender, attempt, .. }: &mut Memory,
    rule: &RulePlan,
    variant: Variant,
    has_flow: bool,
) -> Option<Reason> {
    let cpu = host.cpu()?;
    let expected = Lines::expected(cpu);
    prefetch::of_sender(host, packet, rule, expected);
    if expected.has(Lines::SLOTS) {
        prefetch::of_table(host, packet, rule, expected);
    }

    let mut needed = Lines::NONE;
    sender.begin(host, rule);
    if sender.is_contested() {
        if !has_flow {
            read_flow(host, frame, packet)?;
        }
        if let Some(reason) = screen::refusal(host, packet, rule, sender) {
            sender.count_packet(host);
            Lines::FILTER.note(cpu);
            return Some(reason);
        }
        needed = Lines::FILTER.and(Lines::SLOTS).and(Lines::COLLATERAL_DROPS);
        if sender.standing != Standing::Unknown {
            needed = needed.and(Lines::KNOWN);
        }
        if !expected.has(Lines::SLOTS) {
            prefetch::of_table(host, packet, rule, Lines::NONE);
        }
    }

    let reason = match police::police(host, packet, rule, sender, attempt) {
        Ok(Policed { is_newcomer: true }) if !sender.is_contested() => {
            needed = Lines::SLOTS;
            rule.pass_reason
        }
        Ok(_) => rule.pass_reason,
        Err(Stop::Raced) => return None,
        Err(Stop::Refused(cause)) => {
            if host.settings().bans.has_automatic() && !has_flow {
                read_flow(host, frame, packet);
            }
            act::after_refusal(host, packet, sender, attempt, Refusal { cause, variant });
            cause.reason
        }
    };
    if sender.is_contested() {
        sender.count_packet(host);
    }
    needed.note(cpu);
    Some(reason)
}

#[inline(always)]
fn read_flow(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) -> Option<()> {
    let offset = packet.origin.ip_offset() as u32;
    match packet.origin.is_ipv6() {
        _ if !host.settings().reads_flows => Some(()),
        false => read_flow_of(host, Datagram::<_, IPV4_START>::at(frame, offset)?, packet),
        true => read_flow_of(host, Datagram::<_, IPV6_START>::at(frame, offset)?, packet),
    }
}

#[inline(always)]
fn read_flow_of<const N: usize>(
    host: &impl Host,
    datagram: Datagram<impl Carrier, N>,
    packet: &mut Packet,
) -> Option<()> {
    datagram.flow(&packet.origin, &mut packet.flow)?;
    packet.flow.transport_offset = datagram.transport_offset();
    if host.settings().has_patterns() {
        packet.flow.payload_offset = datagram.payload_offset()?;
    }
    Some(())
}

/// As the general route does it, for a packet whose protocol and ports do not settle its rule.
#[inline(always)]
fn classify(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) -> Route {
    packet.tunnel.forget();
    packet.rule_of_datagram = datagrams::Datagram::NO_RULE;
    if host.settings().has_customers() {
        customers::look_up(host, &packet.origin, &mut packet.customer);
    }
    route::classify(host, frame, packet)
}
