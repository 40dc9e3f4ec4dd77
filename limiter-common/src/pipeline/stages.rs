//! One frame from arrival to verdict: parse, control traffic, lists, bans, rule, meters, action, count.

use core::ops::ControlFlow::{self, Break, Continue};

use crate::{
    classify::ranges::{ALLOWED, DENIED, UNLISTED},
    layout::{
        counters::{FIRST_DROP, REASONS, Reason},
        cpu::Cpu,
        key::Family,
        plan::{BANNED_RULE, CONTROL_RULE, DENIED_RULE, FIRST_RULE, hook, part},
        samples,
    },
    opaque::opaque,
    parse::{
        marking::Marks,
        source as frame,
        source::{Frame, Kind, Packet},
    },
    pipeline::{attempt::CHECKED, flood_filter as shortcut, host::Host, simple::Request},
};

/// Numbered as XDP numbers them.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Drop = 1,
    Pass = 2,
}

#[inline(always)]
pub fn decide(host: &impl Host, frame: &impl Frame) -> Option<Verdict> {
    let cpu = host.cpu()?;
    let tick = host.tick();
    let mut request;
    if let Some(packet) = plain_ipv4(host, frame) {
        match triage(host, cpu, tick, &packet, plain_rule(host, &packet)) {
            Break(verdict) => return Some(verdict),
            Continue(unsettled) => request = unsettled,
        }
    } else {
        core::hint::cold_path();
        request = Request::blank();
        if let Some(verdict) = frame.triage(host, &mut request) {
            return Some(verdict);
        }
    }
    core::hint::cold_path();
    match host.settings().has_marks {
        0 => Some(settle(host, cpu, frame, &mut request)),
        _ => settle_and_mark(host, cpu, frame, &mut request),
    }
}

/// The commonest frame under the commonest policy gets its own copy of [`triage`], with its family
/// and offsets folded in.
#[inline(always)]
fn plain_ipv4(host: &impl Host, frame: &impl Frame) -> Option<Packet> {
    let settings = host.settings();
    if settings.has_ethernet == 0 || settings.is_plain == 0 {
        None
    } else {
        frame::untagged_ipv4(frame)
    }
}

#[inline(always)]
fn plain_rule(host: &impl Host, packet: &Packet) -> Result<u32, Reason> {
    if source_class(host, packet) == ALLOWED { Err(Reason::Allowed) } else { Ok(FIRST_RULE) }
}

#[inline(always)]
pub fn triage_any(host: &impl Host, frame: &impl Frame, request: &mut Request) -> Option<Verdict> {
    let packet = frame::parse(frame, host.settings().has_ethernet != 0);
    let rule = match packet.kind {
        Kind::Ip if host.settings().is_plain != 0 => plain_rule(host, &packet),
        Kind::Ip => any_rule(host, frame, &packet),
        Kind::Control => Ok(CONTROL_RULE),
        Kind::NotIp => Err(Reason::NotIp),
        Kind::Malformed if host.settings().hook != hook::XDP => Err(Reason::NotIp),
        Kind::Malformed => Err(Reason::Malformed),
    };
    let Some(cpu) = host.cpu() else { return Some(Verdict::Pass) };
    if rule == Err(Reason::Malformed) {
        samples::offer(cpu, frame);
    }
    triage(host, cpu, host.tick(), &packet, rule)
        .map_continue(|unsettled| *request = unsettled)
        .break_value()
}

/// The plan that an IP packet falls under, or the reason why it needs none.
#[inline(always)]
fn any_rule(host: &impl Host, frame: &impl Frame, packet: &Packet) -> Result<u32, Reason> {
    let (settings, is_ipv6) = (host.settings(), packet.family == Family::Ipv6);
    let mut rules = match source_class(host, packet) {
        ALLOWED => return Err(Reason::Allowed),
        DENIED => return Ok(DENIED_RULE),
        class => host.word(class).unwrap_or(0),
    };
    if settings.has_manual_bans | settings.has_automatic_bans != 0
        && host.is_banned(packet.source, is_ipv6)
    {
        return Ok(BANNED_RULE);
    }
    if settings.has_flow_rules != 0 {
        rules &=
            frame.rules_by_flow(host, frame.length().wrapping_sub(packet.size) as usize, is_ipv6);
    }
    // The zeroes below the lowest bit, counted without the table that `trailing_zeros` needs.
    if rules == 0 {
        Err(Reason::Unlimited)
    } else {
        Ok(FIRST_RULE + opaque(!rules & (rules - 1)).count_ones())
    }
}

#[inline(always)]
fn source_class(host: &impl Host, packet: &Packet) -> u32 {
    let (settings, is_ipv6) = (host.settings(), packet.family == Family::Ipv6);
    match settings.has_source_ranges {
        0 => UNLISTED,
        _ => host.class_of(settings.sources[usize::from(is_ipv6)], packet.source, is_ipv6),
    }
}

/// Gives the verdict if that does not need the table.
#[inline(always)]
fn triage(
    host: &impl Host,
    cpu: &Cpu,
    tick: u32,
    packet: &Packet,
    rule: Result<u32, Reason>,
) -> ControlFlow<Verdict, Request> {
    if host.settings().hook == hook::TC_INGRESS
        && !rule.is_ok_and(|index| host.rule(index).part == part::QUEUE)
    {
        // XDP has dealt with it.
        return Break(Verdict::Pass);
    }
    let (row, reason) = match rule {
        Ok(index) if host.settings().is_plain != 0 || host.rule(index).buckets != 0 => {
            return check_caches(host, cpu, tick, packet, index);
        }
        Ok(index) => (host.rule(index).row, host.rule(index).pass_reason),
        Err(reason) => (host.settings().no_rule_row, reason as u8),
    };
    Break(count(host, cpu, row, reason, host.settings().dry_run, packet.size))
}

/// A source on hold is refused, and a stranger in a flood takes the shortcut.
#[inline(always)]
fn check_caches(
    host: &impl Host,
    cpu: &Cpu,
    tick: u32,
    packet: &Packet,
    index: u32,
) -> ControlFlow<Verdict, Request> {
    let (address, family, size) = (packet.source, packet.family as u32, packet.size);
    let rule = host.rule(index);
    let hash = rule.keyings.of(family).key(address, &host.settings().secret).hash;
    if host.settings().hook == hook::XDP {
        if cpu.cached_at_tick.get() == u64::from(tick)
            && let Some(reason) = cpu.refusals.find(hash).and_then(|entry| entry.repeat(tick, size))
        {
            return Break(count(host, cpu, rule.row, reason | FIRST_DROP, rule.dry_run, size));
        }
        if host.has_shortcut(index) && shortcut::take(host, cpu, hash, size).is_some() {
            return Break(count(host, cpu, rule.row, rule.pass_reason % FIRST_DROP, 0, size));
        }
    }
    Continue(Request { address, hash, family, size, rule: index, is_retry: 0 })
}

#[inline(always)]
fn settle_and_mark(
    host: &impl Host,
    cpu: &Cpu,
    frame: &impl Frame,
    request: &mut Request,
) -> Option<Verdict> {
    let (scratch, is_ipv6) = (host.scratch()?, request.family == Family::Ipv6 as u32);
    let offset = frame.length().wrapping_sub(request.size) as usize;
    scratch.is_ecn_capable.set(frame.is_ecn_capable(offset, is_ipv6).into());
    scratch.marks.set(0);
    let verdict = settle(host, cpu, frame, request);
    let marks = Marks(scratch.marks.get() as u16);
    if marks != Marks::default() && verdict == Verdict::Pass && host.rule(request.rule).dry_run == 0
    {
        frame.mark(offset, is_ipv6, marks);
    }
    Some(verdict)
}

#[inline(always)]
fn settle(host: &impl Host, cpu: &Cpu, frame: &impl Frame, request: &mut Request) -> Verdict {
    let reason = host.attempt(request).unwrap_or_else(|| {
        request.is_retry = 1;
        host.persist(request).unwrap_or(Reason::Contended as u8)
    });
    if host.settings().has_layers != 0 && reason == CHECKED {
        return Verdict::Pass;
    }
    if reason >= FIRST_DROP {
        host.report(request);
        samples::offer(cpu, frame);
        if host.settings().has_automatic_bans != 0 && reason == Reason::SourceLimit as u8 {
            host.strike(request);
        }
    }
    let rule = host.rule(request.rule);
    count(host, cpu, rule.row, reason, rule.dry_run, request.size)
}

/// The one place where frames are counted.
#[inline(always)]
fn count(host: &impl Host, cpu: &Cpu, row: u8, reason: u8, dry_run: u8, size: u32) -> Verdict {
    let row = &cpu.tallies[usize::from(row)];
    if reason >= FIRST_DROP && dry_run != 0 {
        row[Reason::DryRun as usize].bump(host.segments(), size);
        return Verdict::Pass;
    }
    row[usize::from(reason) % REASONS].bump(host.segments(), size);
    if reason >= FIRST_DROP { Verdict::Drop } else { Verdict::Pass }
}
