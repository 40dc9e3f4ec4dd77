//! The order of classification: control traffic, the allow list, replies, the deny list and the
//! rules. Bans come last, as a ban may be for one rule.

use super::{
    bans::{self, Reach},
    choose::{self, Choice},
    connections::recognise,
    fragments,
};
use crate::{
    classify::ranges::{self, ALLOWED, DENIED, UNLISTED},
    host::{Carrier, Host},
    layout::{
        classifier::RuleSet,
        counters::Reason,
        datagrams::Datagram,
        key::Family,
        plan::{
            BANNED_RULE, CONTROL_RULE, DENIED_RULE, Hook, Part, UNMATCHED_RULE, UNREADABLE_RULE,
            UPKEEP_RULE,
        },
    },
    parse::{Kind, Origin, Packet, upkeep::is_upkeep},
    step::{Scalar, apply, step},
};

/// A rule is given as the place of its plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Rule(u32),
    /// It goes to the rule for the banned, as does every address that is counted with it, at least
    /// for such a packet.
    WhollyBanned,
    NoRule(Reason),
    /// This is tc, and XDP has dealt with the frame.
    AlreadyJudged,
    /// The frame is from a capture, which does not tell whether it matches this rule.
    Undecided(u32),
}

#[apply(step)]
pub(super) fn classify(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) -> Route {
    packet.dry_rules = 0;
    let route = match packet.origin.kind {
        Kind::Ip => {
            let route = of_ip(host, frame, packet);
            fragments::note(host, packet, route.for_later_fragments());
            let route = sparing_upkeep(host, packet, route);
            unless_banned(host, packet, route)
        }
        Kind::Control => Route::Rule(CONTROL_RULE),
        Kind::Malformed if host.settings().hook.is_entrance() => Route::NoRule(Reason::Malformed),
        Kind::Malformed | Kind::NotIp | Kind::Labelled => Route::NoRule(Reason::NotIp),
    };
    match route {
        _ if host.settings().hook != Hook::TcIngress => route,
        Route::Rule(rule) if host.plans().rule(rule).part == Part::Queue => route,
        _ => Route::AlreadyJudged,
    }
}

#[apply(step)]
fn of_ip(host: &impl Host, frame: &impl Carrier, packet: &mut Packet) -> Route {
    packet.is_reply = recognise::is_reply(host, frame, packet);
    let (class, candidates) = listing(host, &packet.origin);
    if class == ALLOWED {
        return Route::NoRule(Reason::Allowed);
    }
    if recognise::is_spared(host, packet) {
        return Route::NoRule(Reason::Reply);
    }
    if class == DENIED {
        return Route::Rule(DENIED_RULE);
    }
    let rule = match packet.rule_of_datagram {
        Datagram::NO_RULE | Datagram::REPLY => {
            match choose::rule(host, frame, packet, candidates) {
                Choice::Rule(rule) => rule,
                Choice::Undecided(rule) => return Route::Undecided(rule),
            }
        }
        of_first_fragment => {
            packet.dry_rules = choose::dry_rules_of_fragment(host, &packet.flow, candidates);
            of_first_fragment.into()
        }
    };
    packet.dry_rules &= choose::above(rule);
    Route::Rule(rule)
}

#[inline(always)]
fn sparing_upkeep(host: &impl Host, packet: &Packet, route: Route) -> Route {
    let Route::Rule(rule) = route else { return route };
    let settings = host.settings();
    if settings.spares_upkeep && host.plans().rule(rule).spares_upkeep && is_upkeep(packet) {
        return Route::Rule(if settings.hook.is_egress() { CONTROL_RULE } else { UPKEEP_RULE });
    }
    route
}

/// The list that the source is on, and the rules that it can match if it is on none.
///
/// A source behind NAT64 can be named by its IPv4 address or by its IPv6 one.
#[inline(always)]
fn listing(host: &impl Host, origin: &Origin) -> (u32, RuleSet) {
    if !host.settings().has_source_ranges {
        return (UNLISTED, host.settings().classifier.all);
    }
    let class = class_of(host, origin);
    let other = origin.untranslated().map_or(class, |origin| class_of(host, &origin));
    let rules = |class| host.entry(class).unwrap_or(0);
    const { assert!(ALLOWED > DENIED) };
    (class.max(other), rules(class) | rules(other))
}

#[apply(step)]
#[needs(has_source_ranges)]
fn class_of(host: &impl Host, origin: &Origin) -> u32 {
    let settings = host.settings();
    if origin.family == Family::Mac {
        return settings.dhcp_class;
    }
    let is_ipv6 = origin.family == Family::Ipv6;
    ranges::class_of(host, &settings.sources, origin.source, is_ipv6).unwrap_or(UNLISTED)
}

#[inline(always)]
fn unless_banned(host: &impl Host, packet: &mut Packet, route: Route) -> Route {
    let rule = match route {
        _ if !host.settings().bans.has_any() => return route,
        Route::NoRule(Reason::Allowed) | Route::Rule(DENIED_RULE) => return route,
        Route::Rule(rule) => rule,
        _ => UNMATCHED_RULE,
    };
    let banned = match bans::reach(host, packet, rule) {
        Reach::None => return route,
        Reach::Address => Route::Rule(BANNED_RULE),
        Reach::Alike | Reach::Source => Route::WhollyBanned,
    };
    packet.dry_rules = 0;
    banned
}

impl Route {
    /// As a [`Datagram`] holds it. Lists and bans are checked for each fragment by itself.
    #[inline(always)]
    fn for_later_fragments(self) -> u8 {
        match self {
            Self::Rule(rule @ UNREADABLE_RULE..) | Self::Undecided(rule) => rule as u8,
            Self::NoRule(Reason::Reply) => Datagram::REPLY,
            _ => Datagram::NO_RULE,
        }
    }
}

impl Scalar for Route {
    #[inline(always)]
    fn pack(self) -> u64 {
        match self {
            Self::AlreadyJudged => 0,
            Self::WhollyBanned => 1,
            Self::NoRule(reason) => reason.pack() << 8 | 2,
            Self::Undecided(rule) => rule.pack() << 8 | 3,
            Self::Rule(rule) => rule.pack() << 8 | 4,
        }
    }

    #[inline(always)]
    unsafe fn unpack(bits: u64) -> Self {
        match bits as u8 {
            0 => Self::AlreadyJudged,
            1 => Self::WhollyBanned,
            // SAFETY: the caller's promise.
            2 => Self::NoRule(unsafe { Reason::unpack(bits >> 8) }),
            3 if !cfg!(target_arch = "bpf") => Self::Undecided((bits >> 8) as u32),
            _ => Self::Rule((bits >> 8) as u32),
        }
    }
}
