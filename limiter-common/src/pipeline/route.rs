//! The order of classification: control traffic, replies, lists, bans, and then the rules.

use super::{Carrier, Host, Progress, Work, choose, fragments, replies, steps, steps::Step};
use crate::{
    classify::{
        self,
        ranges::{self, ALLOWED, DENIED, UNLISTED},
    },
    layout::{
        counters::Reason,
        datagrams::Datagram,
        key::Family,
        plan::{BANNED_RULE, CONTROL_RULE, DENIED_RULE, FIRST_RULE, Hook, Part},
    },
    parse::Kind,
};

pub enum Route {
    /// It goes on to the buckets of this rule's plan.
    Rule(u32),
    Unmetered {
        rule: Option<u32>,
        reason: Reason,
    },
    /// This is tc, and XDP has dealt with the frame.
    AlreadyJudged,
    /// The frame is from a capture, which does not tell whether it matches this rule.
    Undecided(u32),
}

#[inline(always)]
pub(super) fn classify(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Route {
    let (settings, plans) = (host.settings(), host.plans());
    if !frame.is_live() {
        work.undecided = 0;
    }
    let rule = match work.packet.origin.kind {
        Kind::Ip => {
            fragments::look_back(host, work);
            let rule = rule_of_ip(host, frame, work);
            fragments::note(host, work, rule);
            rule
        }
        Kind::Control => Ok(CONTROL_RULE),
        Kind::Malformed if settings.hook.is_entrance() => Err(Reason::Malformed),
        Kind::Malformed | Kind::NotIp | Kind::Labelled => Err(Reason::NotIp),
    };
    if settings.hook == Hook::TcIngress
        && !rule.is_ok_and(|rule| plans.rule(rule).part == Part::Queue)
    {
        return Route::AlreadyJudged;
    }
    match rule {
        Ok(rule) if !frame.is_live() && is_undecided(work, rule) => Route::Undecided(rule),
        Ok(rule) if settings.is_plain || plans.rule(rule).buckets != 0 => Route::Rule(rule),
        Ok(rule) => Route::Unmetered { rule: Some(rule), reason: plans.rule(rule).pass_reason },
        Err(reason) => Route::Unmetered { rule: None, reason },
    }
}

fn is_undecided(work: &Work, rule: u32) -> bool {
    rule.checked_sub(FIRST_RULE).is_some_and(|position| work.undecided >> position & 1 != 0)
}

/// The plan that an IP packet falls under, or the reason why it needs none.
#[inline(always)]
fn rule_of_ip(host: &impl Host, frame: &impl Carrier, work: &mut Work) -> Result<u32, Reason> {
    if replies::spares(host, frame, work) {
        return Err(Reason::Reply);
    }
    let settings = host.settings();
    match source_class(host, work) {
        ALLOWED => return Err(Reason::Allowed),
        _ if settings.is_plain => return Ok(FIRST_RULE),
        DENIED => return Ok(DENIED_RULE),
        _ => {}
    }
    if is_banned(host, work) {
        return Ok(BANNED_RULE);
    }
    match fragments::rule_of_first(host, work) {
        Datagram::NO_RULE | Datagram::REPLY => {}
        rule => return Ok(rule.into()),
    }
    if !settings.has_source_ranges {
        work.candidates = settings.classifier.all;
    }
    Ok(choose::rule(host, frame, work))
}

/// Also leaves the rules that the source can match in the work, if it is on no list.
#[inline(always)]
pub(super) fn source_class(host: &impl Host, work: &mut Work) -> u32 {
    if !host.settings().has_source_ranges {
        return UNLISTED;
    }
    (work.source_class, work.candidates) = (UNLISTED, 0);
    for_each_address::<steps::ClassifySource>(host, work);
    work.source_class
}

#[inline(always)]
pub(super) fn is_banned(host: &impl Host, work: &mut Work) -> bool {
    steps::has_bans(host.settings())
        && for_each_address::<steps::CheckBans>(host, work) == Progress::Refused
}

/// A source behind NAT64 can be named by its IPv4 address or by its IPv6 one.
#[inline(always)]
fn for_each_address<S: Step>(host: &impl Host, work: &mut Work) -> Progress {
    let mut progress = host.call::<S>(work);
    if progress != Progress::Refused && work.packet.origin.untranslate() {
        progress = host.call::<S>(work);
        work.packet.origin.translate();
    }
    progress
}

#[inline(always)]
pub(super) fn classify_source(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (settings, origin) = (host.settings(), &work.packet.origin);
    let class = match origin.family {
        Family::Mac => settings.dhcp_class,
        family => ranges::class_of(host, &settings.sources, origin.source, family == Family::Ipv6)?,
    };
    if class >= DENIED {
        const { assert!(ALLOWED > DENIED) };
        work.source_class = work.source_class.max(class);
    } else {
        work.candidates |= host.entry(class)?;
    }
    Some(Progress::Continue)
}

#[inline(always)]
pub(super) fn check_bans(host: &impl Host, work: &mut Work) -> Option<Progress> {
    let (settings, origin) = (&host.settings().bans, &work.packet.origin);
    let may_be_banned = classify::may_be_banned(host, settings, host.control()?, origin);
    let Some(length) = may_be_banned
        .then(|| classify::ban_length(host, settings, origin, || host.coarse_now()))
        .flatten()
    else {
        return Some(Progress::Continue);
    };
    let keying = host.plans().rule(BANNED_RULE).keyings.of(origin.family, origin.source);
    work.is_wholly_banned =
        length <= keying.shape().split().1.into() && origin.source.behind_nat64().is_none();
    Some(Progress::Refused)
}
