//! One frame from arrival to verdict: parse, control traffic, lists, rule, buckets, count.

use crate::{
    counters::{FIRST_DROP, REASONS, Reason},
    cpu::{Cpu, NO_RULE_ROW},
    enforce::Request,
    frame::{self, Frame, Kind, Packet},
    host::Host,
    key::Family,
    plan::{CONTROL_RULE, FIRST_RULE},
    ranges::ALLOWED,
};

/// Numbered as XDP numbers them.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Drop = 1,
    Pass = 2,
}

/// How far a frame gets without the precise clock or the table.
pub enum Triage {
    Decided(Verdict),
    Unsettled(Request),
}

#[inline(always)]
pub fn decide(host: &impl Host, frame: &impl Frame) -> Option<Verdict> {
    let cpu = host.cpu()?;
    let triage = match plain_ipv4(host, frame) {
        Some(packet) => triage(host, cpu, &packet),
        None => frame.triage(host)?,
    };
    Some(match triage {
        Triage::Decided(verdict) => verdict,
        Triage::Unsettled(request) => settle(host, cpu, request),
    })
}

/// The commonest frame gets its own copy of [`triage`], with its family and offsets folded in.
#[inline(always)]
fn plain_ipv4(host: &impl Host, frame: &impl Frame) -> Option<Packet> {
    if host.settings().has_ethernet == 0 { None } else { frame::untagged_ipv4(frame) }
}

#[inline(always)]
pub fn triage_any(host: &impl Host, frame: &impl Frame) -> Option<Triage> {
    Some(triage(host, host.cpu()?, &frame::parse(frame, host.settings().has_ethernet != 0)))
}

#[inline(always)]
fn triage(host: &impl Host, cpu: &Cpu, packet: &Packet) -> Triage {
    let rule = match packet.kind {
        Kind::Ip if is_allowed(host, packet) => Err(Reason::Allowed),
        Kind::Ip => Ok(FIRST_RULE),
        Kind::Control => Ok(CONTROL_RULE),
        Kind::NotIp => Err(Reason::NotIp),
        Kind::Malformed => Err(Reason::Malformed),
    };
    match rule {
        Ok(index) => check_hold(host, cpu, packet, index),
        Err(reason) => Triage::Decided(count(
            cpu,
            NO_RULE_ROW,
            reason as u8,
            host.settings().dry_run,
            packet.size,
        )),
    }
}

#[inline(always)]
fn is_allowed(host: &impl Host, packet: &Packet) -> bool {
    let settings = host.settings();
    let is_ipv6 = packet.family == Family::Ipv6;
    settings.has_source_ranges != 0
        && host.class_of(settings.sources[usize::from(is_ipv6)], packet.source, is_ipv6) == ALLOWED
}

#[inline(always)]
fn check_hold(host: &impl Host, cpu: &Cpu, packet: &Packet, index: u32) -> Triage {
    let rule = host.rule(index);
    let (address, family, size) = (packet.source, packet.family as u32, packet.size);
    let tick = host.tick();
    let hash = rule.keyings.of(family).key(address, &host.settings().secret).hash;
    if cpu.hold_tick.get() == u64::from(tick)
        && let Some(reason) = cpu.refusals.find(hash).and_then(|entry| entry.repeat(tick, size))
    {
        return Triage::Decided(count(cpu, rule.row, reason | FIRST_DROP, rule.dry_run, size));
    }
    Triage::Unsettled(Request { address, hash, family, size, rule: index, is_retry: 0 })
}

#[inline(always)]
fn settle(host: &impl Host, cpu: &Cpu, mut request: Request) -> Verdict {
    let reason = host.attempt(&request).unwrap_or_else(|| {
        request.is_retry = 1;
        host.persist(&request).unwrap_or(Reason::Contended as u8)
    });
    if reason >= FIRST_DROP {
        host.report(&request);
    }
    let rule = host.rule(request.rule);
    count(cpu, rule.row, reason, rule.dry_run, request.size)
}

/// The one place where frames are counted.
#[inline(always)]
fn count(cpu: &Cpu, row: u8, reason: u8, dry_run: u8, size: u32) -> Verdict {
    let row = &cpu.tallies[usize::from(row)];
    if reason >= FIRST_DROP && dry_run != 0 {
        row[Reason::DryRun as usize].bump(size);
        return Verdict::Pass;
    }
    row[usize::from(reason) % REASONS].bump(size);
    if reason >= FIRST_DROP { Verdict::Drop } else { Verdict::Pass }
}
