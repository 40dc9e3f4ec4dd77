//! What limiter does about a flood, and what would stop the part that passes.

use limiter_common::{
    layout::{counters::Reason, survey::Sample},
    survey::{
        part::WHOLES,
        rates::{LEAST_SURGE, STILL_ABOVE},
    },
};
use serde::{Deserialize, Serialize};

use super::{Flood, Senders, surge::Surge};
use crate::{
    plan::{NO_RULE, View},
    policy::Per,
    stats::survey::{Samples, per_second},
};

/// A total that is offered leaves room for this many times the usual traffic.
const HEADROOM: f64 = 3.0;
const LEAST_TOTAL: f64 = 1000.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    /// Most of it passes.
    Nothing,
    #[default]
    SharedLimit,
    /// Those of its sources, flows or customers.
    OwnLimits,
    DropRule,
    DenyList,
    Bans,
}

impl Handling {
    fn of(sample: &Sample) -> Self {
        let is = |reason: Reason| sample.reason == reason as u8;
        match () {
            _ if !sample.is(Sample::DROPPED) => Self::Nothing,
            _ if is(Reason::DropRule) => Self::DropRule,
            _ if is(Reason::Denied) => Self::DenyList,
            _ if is(Reason::Banned) => Self::Bans,
            _ if limit_of(sample).is_some() => Self::SharedLimit,
            _ => Self::OwnLimits,
        }
    }
}

/// The kind of shared limit that has refused it.
pub fn limit_of(sample: &Sample) -> Option<Per> {
    let reasons = [
        (Reason::SubnetLimit, Per::Subnet),
        (Reason::DestinationLimit, Per::Destination),
        (Reason::TotalLimit, Per::All),
    ];
    reasons.into_iter().find(|(reason, _)| sample.reason == *reason as u8).map(|(_, per)| per)
}

impl Flood {
    /// Before any shared limit is known to be drained by it.
    pub(super) fn of_surge(view: View, surge: &Surge, all: &Samples) -> Self {
        let samples = &surge.samples;
        // The policy may have changed a moment ago.
        let size = samples.rates();
        let latest = samples.latest_quarter();
        let passing = latest.share(|sample| !sample.is(Sample::DROPPED));
        let by_fate = latest.by(|sample| (Handling::of(sample) as u8, sample.row)).into_values();
        let typical =
            by_fate.max_by_key(Samples::packets).map_or(samples.all[0], |most| most.all[0]);
        let rule = view.registry.rules.iter().find(|rule| rule.row == typical.row);
        let (senders, signature) = Senders::of(samples);
        Self {
            rule: rule.and_then(|rule| rule.id.name()).unwrap_or(NO_RULE).into(),
            dry_run: view.policy.dry_run,
            stream: Some(surge.stream),
            traffic: Some(surge.stream.to_string()),
            usual_packets_per_second: Some(surge.usual),
            taken_for_usual: surge.taken_for_usual,
            passed_per_second: size.times(passing),
            refused_per_second: size.times(1.0 - passing),
            handling: Handling::of(&typical),
            senders,
            signature,
            known_passing: all.known_passing(),
            ..Self::default()
        }
    }

    /// The one that a rule would do most for: the largest that passes, or else the largest.
    pub fn to_mitigate(floods: &[Self]) -> Option<&Self> {
        let fitting = || floods.iter().filter(|flood| !flood.ended && flood.can_be_mitigated());
        fitting().find(|flood| flood.remedy.is_some()).or_else(|| fitting().next())
    }

    /// Whether a rule can drop it and spare known clients.
    fn can_be_mitigated(&self) -> bool {
        let is_stopped = matches!(self.handling, Handling::DropRule | Handling::DenyList);
        self.direction.is_ingress()
            && self.senders != Senders::Known
            && self.signature.protocol.is_some()
            && !is_stopped
    }

    /// Nothing, if a limit or a rule has it in hand.
    pub(super) fn find_remedy(&self, view: View, interface: &str) -> Option<String> {
        let usual = self.usual_packets_per_second?;
        let least = (STILL_ABOVE as f64 * usual).max(LEAST_SURGE as f64 / 2.0);
        let is_held = self.per.is_some() || self.passed_per_second.packets < least;
        if is_held || (self.handling != Handling::Nothing && self.senders == Senders::Known) {
            return view.policy.dry_run.then(|| format!("limiter set {interface} --no-dry-run"));
        }
        let total = self
            .fitting_total(view)
            .filter(|total| (*total as f64) < self.passed_per_second.packets);
        let has_total = view.policy.limits().any(|limit| limit.per == Per::All);
        let is_unused = self.known_passing.is_some() && usual + self.taken_for_usual < 1.0;
        let is_unlike_clients = self.signature.source_port.is_some() || is_unused;
        // A rule for what new clients send too would shut them out, where a total lets them retry.
        // But a total that is there has been chosen, and a rule comes on trial.
        if self.can_be_mitigated() && (is_unlike_clients || has_total || total.is_none()) {
            return Some(format!("limiter mitigate {interface}"));
        }
        Some(format!("limiter set {interface} --total-rate {}pps", total?))
    }

    /// A round number, well above all that is usual.
    fn fitting_total(&self, view: View) -> Option<u64> {
        let wholes = view.survey?.state.parts.iter().take(WHOLES as usize);
        let usual: f64 = wholes.map(|rates| per_second(rates.usual())).sum();
        let least = (HEADROOM * (usual - self.taken_for_usual)).max(LEAST_TOTAL);
        let decade = 10_f64.powf(least.log10().floor());
        Some(((least / decade).ceil() * decade) as u64)
    }
}
