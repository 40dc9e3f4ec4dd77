//! The start of the hot route, which keeps the packet in registers: parse, find the rule by the
//! protocol and ports, ask the drop cache, and pass a packet that meets no trouble.

use bytemuck::Zeroable;

use super::calm;
use crate::{
    classify::{self, Missing},
    host::{Carrier, Host},
    layout::{
        control::Control,
        plan::{BANNED_RULE, RulePlan},
    },
    parse::{
        self, Flow, Origin,
        bare::{Datagram, IPV4_START, IPV6_START, Link},
        upkeep::may_be_upkeep,
    },
    pipeline::{
        bans, choose,
        connections::{recognise, track},
        count::Verdict,
        drop_cache::{self, ALL_FLOWS, Variant},
        memory::Memory,
        survey,
    },
};

pub enum Next {
    Counted(Verdict),
    SecondHalf,
}

/// `None` leaves the frame to the general route. The memory is fetched only for a packet that needs it.
#[inline(always)]
pub fn decide<'a>(
    host: &impl Host,
    control: &Control,
    frame: &impl Carrier,
    memory: impl FnOnce() -> Option<&'a mut Memory>,
) -> Option<Next> {
    (!survey::is_due(host, host.cpu()?)).then_some(())?;
    let link = Link::of(frame)?;
    // Each family gets a copy of the code, in which the shape of its key is a constant.
    if link.is_ipv4() {
        let datagram = Datagram::<_, IPV4_START>::at(frame, link.offset)?;
        return triage(host, control, datagram)?.hand_over(link, memory);
    }
    link.is_ipv6().then_some(())?;
    let datagram = Datagram::<_, IPV6_START>::at(frame, link.offset)?;
    triage(host, control, datagram)?.hand_over(link, memory)
}

enum Triage<'a> {
    Counted(Verdict),
    /// With its rule, unless it takes more than this to find that.
    GoesOn(Origin, Option<&'a RulePlan>),
}

impl Triage<'_> {
    #[inline(always)]
    fn hand_over<'a>(
        self,
        link: Link,
        memory: impl FnOnce() -> Option<&'a mut Memory>,
    ) -> Option<Next> {
        match self {
            Self::Counted(verdict) => Some(Next::Counted(verdict)),
            Self::GoesOn(origin, rule) => {
                let memory = memory()?;
                memory.packet.origin = origin.at(link.offset);
                memory.settled_rule = rule.map_or(0, |rule| rule.place.into());
                Some(Next::SecondHalf)
            }
        }
    }
}

#[inline(always)]
fn triage<'a, const N: usize>(
    host: &'a impl Host,
    control: &Control,
    datagram: Datagram<impl Carrier, N>,
) -> Option<Triage<'a>> {
    let settings = host.settings();
    let origin = datagram.origin(control)?;
    let mut candidates = settings.classifier.all;
    let mut client_port = 0;
    if settings.reads_flows {
        let mut flow = Flow::zeroed();
        datagram.flow(&origin, &mut flow)?;
        if settings.has_tunnels && flow.protocol.get().is_some_and(parse::is_tunnel) {
            return None;
        }
        if recognise::may_be_icmp_reply(host, &flow) {
            return None;
        }
        candidates &=
            classify::by_protocol(host, &settings.classifier.fields, &flow, Missing::RulesOut);
        client_port = track::client_port(&flow);
        if recognise::may_be_reply(host, &flow)
            || (settings.spares_upkeep && may_be_upkeep(origin.ttl, client_port))
            || choose::first(candidates) & settings.classifier.detailed != 0
        {
            core::hint::cold_path();
            return Some(unsettled(host, control, origin, ALL_FLOWS));
        }
    }
    if settings.has_source_ranges
        || settings.has_customers()
        || classify::may_be_banned(host, &settings.bans, control, &origin)
    {
        core::hint::cold_path();
        let tag = match settings.reads_flows && !may_be_upkeep(origin.ttl, client_port) {
            true => bans::tag(choose::first_rule(candidates), origin.ttl),
            false => ALL_FLOWS,
        };
        return Some(unsettled(host, control, origin, tag));
    }

    let rule = host.plans().rule(choose::first_rule(candidates));
    let cpu = host.cpu()?;
    let hash = drop_cache::hash_of(host, rule, &origin);
    let key = Variant::of(rule, &origin).key(hash);
    let holds = |tag| !settings.has_flow_keys || tag == ALL_FLOWS;
    let verdict = drop_cache::refuse(host, cpu, rule, key, &origin, holds).or_else(|| {
        core::hint::cold_path();
        calm::admit(host, control, cpu, rule, &origin, hash)
    });
    let Some(verdict) = verdict else { return Some(Triage::GoesOn(origin, Some(rule))) };
    if verdict == Verdict::Pass {
        track::note_client(host, origin.source, client_port);
    }
    Some(Triage::Counted(verdict))
}

/// A source that has just been found banned is refused again, unless a list has a say. `tag` is the
/// packet's, if it is known that a narrow ban would not spare it.
#[inline(always)]
fn unsettled<'a>(host: &impl Host, control: &Control, origin: Origin, tag: u32) -> Triage<'a> {
    let settings = host.settings();
    let rule = host.plans().rule(BANNED_RULE);
    let holds = |cached| cached == ALL_FLOWS || cached == tag;
    if (settings.bans.has_automatic() || control.has_no_manual_ban.get() == 0)
        && !settings.has_source_ranges
        && !settings.has_customers()
        && !settings.dry_run
        && let Some(cpu) = host.cpu()
        && let key = Variant::of_banned(control).key(drop_cache::hash_of(host, rule, &origin))
        && let Some(verdict) = drop_cache::refuse(host, cpu, rule, key, &origin, holds)
    {
        return Triage::Counted(verdict);
    }
    Triage::GoesOn(origin, None)
}
