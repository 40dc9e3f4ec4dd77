//! Bans a source that keeps exceeding its own limit.

use bytemuck::NoUninit;

use crate::{
    classify,
    host::Host,
    layout::{
        bans::{AutomaticBan, BannedTtl, Offender, Strikes},
        key::Family,
        plan::{BanPlan, DENIED_RULE, RulePlan},
    },
    parse::{
        Packet,
        connection::{ACK, FIN, RST, SYN},
        ip::TCP,
        upkeep::is_upkeep,
    },
    step::{apply, scalars, step},
    table::Table,
};

/// How far ahead a source may be forgiven, in nanoseconds.
const FORBEARANCE: u64 = 1_000_000_000;
const NO_EXCUSE: u64 = 2 * FORBEARANCE;

/// A TCP segment above this size has data, whatever its options.
const LARGEST_BARE_SEGMENT: u32 = 100;

/// The least that QUIC fills a datagram with.
const SMALLEST_BULK_DATAGRAM: u32 = 1200;

/// However low the limit, TCP may lose this many a second. Each of its flows probes for itself.
const LEAST_TCP_LOSSES: u64 = 500;

#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub(super) struct Offence {
    /// The source's.
    pub slot: u32,
    /// It has a known source's address and another TTL, so only that TTL is banned.
    pub is_spoofed: bool,
    /// It was dropped as a signal, from a queue that had room. It is excused whatever its size.
    pub is_early: bool,
    pub padding: [u8; 2],
}
scalars!(Offence);

/// For a packet that its source's own limit has refused.
#[apply(step)]
#[needs(bans.has_automatic())]
pub(super) fn strike(
    host: &impl Host,
    packet: &Packet,
    rule: &RulePlan,
    offence: Offence,
) -> Option<()> {
    let Offence { slot, is_spoofed, is_early, .. } = offence;
    let origin = &packet.origin;
    // A DHCP client has no address to ban.
    if rule.ban.after == 0 || origin.family == Family::Mac {
        return None;
    }
    // What no ban would drop earns none.
    if packet.is_reply || is_upkeep(packet) {
        return None;
    }
    if !is_spoofed && is_mostly_collateral(host, slot) {
        return None;
    }
    let ttl = if is_spoofed { BannedTtl::only(origin.ttl) } else { BannedTtl::ANY };
    // That rule is always there, and keyed by source.
    let keying = host.plans().rule(DENIED_RULE).keyings.of(origin.family, origin.source);
    let offender = Offender::new(keying.prefix_of(origin.source), keying.shape());
    let now = host.coarse_now();
    let trial = host.settings().bans.trial;
    let against_rule = offender.against(rule.row, ttl, trial);
    let excuse = excuse(packet, &rule.ban, is_early);
    let is_out = |strikes: &Strikes| !forgive(strikes, excuse, now) && add(strikes, &rule.ban, now);
    if host.with_strikes(&against_rule, is_out)? {
        let until = now + rule.ban.duration;
        let ban = AutomaticBan { until, row: rule.row.into(), ttl, trial };
        host.impose(&offender.within(rule.ban.scope), ban);
        // Afterwards, so that whoever rebuilds the filter either finds the ban or keeps its mark.
        classify::mark_banned(host, host.control()?, &offender);
    }
    Some(())
}

/// A flood in a source's name that tries every TTL also hits the right one.
#[inline(always)]
fn is_mostly_collateral(host: &impl Host, slot: u32) -> bool {
    2 * Table(host).collateral_drops(slot) > Table(host).drops(slot)
}

/// The forbearance that this loss uses up.
///
/// A sender finds its rate by losing packets. Against a limit that drops, BBR loses up to half as
/// much as passes, and many flows lose more. So TCP's data may lose twice the limit, and the full
/// datagrams of QUIC or a tunnel half of it. The pace of bare ACKs is set by this side's sending.
#[inline(always)]
fn excuse(Packet { origin, flow, .. }: &Packet, ban: &BanPlan, is_early: bool) -> u64 {
    let segments = u64::from(origin.segments);
    let for_bytes = (u64::from(origin.size) * ban.kibibyte_time) >> 10;
    let time = for_bytes.max(segments * ban.packet_time);
    if !flow.carries(TCP) {
        return if is_early || origin.size >= SMALLEST_BULK_DATAGRAM {
            time * 2
        } else {
            NO_EXCUSE
        };
    }
    let flags = flow.tcp_flags.get().unwrap_or(ACK);
    if ban.is_for_strays != 0 || flags & (SYN | RST | FIN | ACK) != ACK {
        return NO_EXCUSE;
    }
    match origin.size > LARGEST_BARE_SEGMENT {
        true => (time / 2).min(segments * (FORBEARANCE / LEAST_TCP_LOSSES)),
        false => 0,
    }
}

#[inline(always)]
fn forgive(strikes: &Strikes, excuse: u64, now: u64) -> bool {
    if excuse == 0 {
        return true;
    }
    let until = strikes.forgiven_until.get().max(now) + excuse;
    let is_forgiven = until <= now + FORBEARANCE;
    if is_forgiven {
        strikes.forgiven_until.set(until);
    }
    is_forgiven
}

/// Gives whether that was one too many.
#[inline(always)]
fn add(strikes: &Strikes, ban: &BanPlan, now: u64) -> bool {
    if now >= strikes.window_ends.get() {
        strikes.count.set(0);
        strikes.window_ends.set(now + ban.within);
    }
    strikes.count.add(1);
    let is_out = strikes.count.get() >= ban.after;
    if is_out {
        strikes.window_ends.set(0);
    }
    is_out
}
