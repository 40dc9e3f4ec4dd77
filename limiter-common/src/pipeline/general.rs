//! The route that can take any frame: parse → classify → drop cache → fair share → meter → act → count.

use super::{
    act::{self, Refusal},
    connections::track,
    count::{self, Verdict},
    drop_cache::{self, Variant},
    dry_rules,
    memory::Memory,
    meter::{self, Ruling},
    read,
    route::{self, Route},
    share,
};
use crate::{
    host::{Carrier, Host},
    layout::plan::BANNED_RULE,
};

#[derive(Clone, Copy)]
pub struct Outcome {
    pub verdict: Verdict,
    /// When a packet that is to be queued may leave. Otherwise zero.
    pub departure: u64,
    /// It was refused by a limit that others drained, or was forged in its source's name.
    pub is_collateral: bool,
    /// The rule that a captured frame may or may not match. It is then neither charged nor counted.
    pub undecided_rule: Option<u32>,
}

impl From<Verdict> for Outcome {
    #[inline(always)]
    fn from(verdict: Verdict) -> Self {
        Self { verdict, departure: 0, is_collateral: false, undecided_rule: None }
    }
}

/// Gives `None` only if a map is smaller than its plan says.
#[inline(always)]
pub fn decide(host: &impl Host, frame: &impl Carrier, memory: &mut Memory) -> Option<Outcome> {
    let outcome = judge(host, frame, memory)?;
    if outcome.verdict == Verdict::Pass {
        track::passed(host, frame, &memory.packet);
    }
    Some(outcome)
}

/// All that an outgoing frame needs, under a policy that has no rule for it.
#[inline(always)]
pub fn only_track(host: &impl Host, frame: &impl Carrier, memory: &mut Memory) {
    read::packet(host, frame, &mut memory.packet);
    track::passed(host, frame, &memory.packet);
}

#[inline(always)]
fn judge(host: &impl Host, frame: &impl Carrier, memory: &mut Memory) -> Option<Outcome> {
    let route = route(host, frame, memory);
    if host.settings().tries_dry_rules() && !matches!(route, Route::Undecided(_)) {
        dry_rules::try_all(host, frame, memory);
    }

    let Memory { packet, sender, passage, attempt, .. } = memory;
    let rule = match route {
        Route::Rule(rule) => host.plans().rule(rule),
        Route::WhollyBanned => host.plans().rule(BANNED_RULE),
        Route::NoRule(reason) => {
            return count::without_rule(host, frame, packet, reason).map(Outcome::from);
        }
        Route::AlreadyJudged => return Some(Verdict::Pass.into()),
        Route::Undecided(rule) => {
            return Some(Outcome { undecided_rule: Some(rule), ..Verdict::Pass.into() });
        }
    };
    if rule.buckets == 0 {
        share::learn::without_limit(host, &packet.origin, rule);
        return count::in_rule(host, frame, packet, rule, rule.pass_reason).map(Outcome::from);
    }

    let variant =
        Variant::of_any(host.control()?, rule, &packet.origin, route == Route::WhollyBanned);
    if let Some(verdict) = drop_cache::refuse_again(host, packet, rule, variant) {
        return Some(verdict.into());
    }

    if let Some(reason) = share::screen::before_the_meters(host, packet, rule, sender) {
        host.report(&packet.origin);
        let verdict = count::in_rule(host, frame, packet, rule, reason)?;
        return Some(Outcome { is_collateral: true, ..verdict.into() });
    }

    match meter::charge(host, packet, rule, sender, attempt, passage) {
        Ruling::Admitted => {
            act::after_admission(host, &packet.origin, sender, attempt, passage.headroom);
            let rule = attempt.rule(host);
            act::mark(host, frame, packet, rule, passage.marks);
            let verdict = count::in_rule(host, frame, packet, rule, passage.reason)?;
            Some(Outcome { departure: passage.departure, ..verdict.into() })
        }
        Ruling::Refused(cause) => {
            host.report(&packet.origin);
            let refusal = Refusal { cause, variant };
            let is_collateral = act::after_refusal(host, packet, sender, attempt, refusal);
            let verdict = count::in_rule(host, frame, packet, attempt.rule(host), cause.reason)?;
            Some(Outcome { is_collateral, ..verdict.into() })
        }
        Ruling::LeftToTc => Some(Verdict::Pass.into()),
    }
}

/// Parses and classifies a frame, and neither charges nor counts it.
#[inline(always)]
pub fn route(host: &impl Host, frame: &impl Carrier, memory: &mut Memory) -> Route {
    read::packet(host, frame, &mut memory.packet);
    route::classify(host, frame, &mut memory.packet)
}
